"""One step of a recurrent decoder, in Bahdanau's order or in Luong's.

A state is a list of (N, ·) tensors: one for each layer, then any that a decoder adds.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from heedful.pipeline.networks.attention import Memory, SourceAttention
from heedful.pipeline.networks.cells import Cell
from heedful.pipeline.networks.dropout import Dropout


class DecoderShape(NamedTuple):
    cell: type[Cell]
    layers: int
    width: int  # of an embedding
    state_width: int
    source_width: int
    dropout: float


class Step(NamedTuple):
    features: Tensor  # (N, ·) what `read_out` needs from this step
    weights: Tensor  # (N, S)
    state: list[Tensor]


class RecurrentDecoder(nn.Module, ABC):
    def __init__(self, shape: DecoderShape, attention: SourceAttention) -> None:
        super().__init__()
        self.first = shape.cell(shape.width, shape.state_width)
        self.upper = nn.ModuleList(
            shape.cell(shape.state_width, shape.state_width) for _ in range(shape.layers - 1)
        )
        self.layers = shape.layers
        self.gate_width = shape.cell.gates * shape.state_width
        self.bridge = nn.Linear(
            shape.source_width, shape.layers * shape.cell.vectors * shape.state_width
        )
        self.attention = attention
        self.dropout = Dropout(shape.dropout)

    def start(self, final: Tensor) -> list[Tensor]:
        """The first state, from the encoder's (B, D) final one."""
        return list(self.bridge(final).tanh().chunk(self.layers, -1))

    @abstractmethod
    def forward(self, projected: Tensor, state: list[Tensor], memory: Memory) -> Step:
        """Advance by one token, given `self.first.input` of its embedding."""

    @abstractmethod
    def read_out(self, features: Tensor, embedded: Tensor) -> Tensor:
        """Vectors of the embedding's width. Training calls this once, after the loop."""

    def _climb(self, first: Tensor, state: list[Tensor]) -> list[Tensor]:
        """The new state of every layer, given that of the first."""
        layers = [first]
        for cell, previous in zip(self.upper, state[1 : self.layers], strict=True):
            assert isinstance(cell, Cell)
            layers.append(cell(cell.input(self.dropout(cell.output(layers[-1]))), previous))
        return layers


class BahdanauDecoder(RecurrentDecoder):
    """Attend with the previous state, then feed context and embedding to the cell.

    `conditional` splits the cell in two, as in Sennrich et al. (2017): one reads the embedding and
    gives the query, which so knows the last token, and the other reads the context.
    """

    def __init__(self, shape: DecoderShape, attention: SourceAttention, conditional: bool) -> None:
        super().__init__(shape, attention)
        # A cell's input is [embedding; context]: this is the context's part of its matrix.
        self.context: nn.Module = (
            shape.cell(shape.source_width, shape.state_width)
            if conditional
            else nn.Linear(shape.source_width, self.gate_width, bias=False)
        )
        self.output = nn.Linear(shape.state_width + shape.source_width + shape.width, shape.width)

    def forward(self, projected: Tensor, state: list[Tensor], memory: Memory) -> Step:
        if isinstance(self.context, Cell):
            first = self.first(projected, state[0])
            context, weights = self.attention(self.first.output(first), memory)
            first = self.context(self.context.input(context), first)
        else:
            context, weights = self.attention(self.first.output(state[-1]), memory)
            first = self.first(projected + self.context(context), state[0])
        state = self._climb(first, state)
        return Step(torch.cat([self.first.output(state[-1]), context], -1), weights, state)

    def read_out(self, features: Tensor, embedded: Tensor) -> Tensor:
        return torch.tanh(self.output(torch.cat([self.dropout(features), embedded], -1)))


class LuongDecoder(RecurrentDecoder):
    """Run the cell, attend with its new state, and mix the two: tanh(W [state; context]).

    With `input_feeding`, that mix is also part of the cell's next input.
    """

    def __init__(
        self, shape: DecoderShape, attention: SourceAttention, input_feeding: bool
    ) -> None:
        super().__init__(shape, attention)
        self.output = nn.Linear(shape.state_width + shape.source_width, shape.width)
        self.feed = nn.Linear(shape.width, self.gate_width, bias=False) if input_feeding else None

    def start(self, final: Tensor) -> list[Tensor]:
        return [*super().start(final), final.new_zeros(len(final), self.output.out_features)]

    def forward(self, projected: Tensor, state: list[Tensor], memory: Memory) -> Step:
        if self.feed is not None:
            projected = projected + self.feed(state[-1])
        state = self._climb(self.first(projected, state[0]), state)
        query = self.first.output(state[-1])
        context, weights = self.attention(query, memory)
        mixed = torch.tanh(self.output(self.dropout(torch.cat([query, context], -1))))
        return Step(mixed, weights, [*state, mixed])

    def read_out(self, features: Tensor, embedded: Tensor) -> Tensor:
        return features

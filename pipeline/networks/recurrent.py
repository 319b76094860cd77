"""The recurrent translator with attention."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from heedful.pipeline.networks.attention import (
    AdditiveAttention,
    Memory,
    MultiplicativeAttention,
    SourceAttention,
)
from heedful.pipeline.networks.cells import CELLS, Cell, Timeline
from heedful.pipeline.networks.dropout import Dropout
from heedful.pipeline.networks.packed import Ints, Packed, as_indices
from heedful.pipeline.networks.recurrent_decoders import (
    BahdanauDecoder,
    DecoderShape,
    LuongDecoder,
    RecurrentDecoder,
)
from heedful.pipeline.networks.seq2seq import Seq2Seq

ATTENTIONS = ("bahdanau", "conditional", "dot", "general", "concat")


class RecurrentState(NamedTuple):
    decoder: list[Tensor]  # (B * K, ·) each
    memory: Memory
    beam: int = 1  # K


class RecurrentEncoder(nn.Module):
    def __init__(self, shape: DecoderShape) -> None:
        super().__init__()
        self.directions = shape.source_width // shape.state_width
        widths = [shape.width] + [shape.source_width] * (shape.layers - 1)
        self.cells = nn.ModuleList(
            shape.cell(width, shape.state_width) for width in widths for _ in range(self.directions)
        )
        self.dropout = Dropout(shape.dropout)

    def forward(self, embedded: Tensor, lengths: Ints) -> tuple[Tensor, Tensor]:
        """The packed (T, D) outputs and the (B, D) final state, directions side by side."""
        timeline = Timeline(lengths, embedded.device)
        x = timeline.by_step(embedded)
        cells = [cell for cell in self.cells if isinstance(cell, Cell)]
        for first in range(0, len(cells), self.directions):
            layer = cells[first : first + self.directions]
            runs = [cell.scan(x, timeline.sizes, reverse=i == 1) for i, cell in enumerate(layer)]
            outputs, final = (torch.cat(parts, -1) for parts in zip(*runs, strict=True))
            x = self.dropout(outputs)
        return timeline.by_sequence(x), timeline.in_batch_order(final)


class Recurrent(Seq2Seq[RecurrentState]):
    def __init__(
        self,
        *,
        vocab_size: int,
        source_vocab_size: int | None = None,
        width: int,
        state_width: int,
        cell: str = "gru",
        layers: int = 1,
        bidirectional: bool = True,
        attention: str = "bahdanau",
        input_feeding: bool = True,
        tied: bool = True,
        dropout: float = 0.2,
    ) -> None:
        for name, value, known in ("cell", cell, CELLS), ("attention", attention, ATTENTIONS):
            if value not in known:
                raise ValueError(f"{name} must be one of {', '.join(known)}, not {value!r}")
        super().__init__(
            vocab_size=vocab_size,
            source_vocab_size=source_vocab_size,
            width=width,
            dropout=dropout,
            tied=tied,
        )
        source_width = state_width * (2 if bidirectional else 1)
        shape = DecoderShape(CELLS[cell], layers, width, state_width, source_width, dropout)
        self.encoder = RecurrentEncoder(shape)
        scorer: SourceAttention = (
            MultiplicativeAttention(
                query_width=state_width, source_width=source_width, projected=attention == "general"
            )
            if attention in ("dot", "general")
            else AdditiveAttention(query_width=state_width, source_width=source_width)
        )
        self.decoder: RecurrentDecoder = (
            BahdanauDecoder(shape, scorer, conditional=attention == "conditional")
            if attention in ("bahdanau", "conditional")
            else LuongDecoder(shape, scorer, input_feeding)
        )
        # tanh alone would bound the logits that a tied table can give.
        self.output_norm = nn.LayerNorm(width)

    def forward(self, source: Packed, target: Packed, record: list[Tensor] | None = None) -> Tensor:
        timeline = Timeline(target.lengths, target.tokens.device)
        state, memory, _ = self.encode(source)
        order = as_indices(timeline.order, target.tokens.device)
        state, memory = (
            [part[order] for part in state],
            memory.select(timeline.order).for_training(),
        )
        embedded = self.dropout(self.embeddings.of_target(timeline.by_step(target.tokens)))
        steps = []
        for projected in self.decoder.first.input(embedded).split(timeline.sizes):
            if len(projected) < len(memory.lengths):  # the shortest sentences have ended
                running = len(projected)
                state, memory = [part[:running] for part in state], memory.first(running)
            features, weights, state = self.decoder(projected, state, memory)
            steps.append(features)
            if record is not None:
                record.append(weights)
        return timeline.by_sequence(self._read_out(torch.cat(steps), embedded))

    def encode(self, source: Packed) -> RecurrentState:
        embedded = self.dropout(self.embeddings.of_source(source.tokens))
        outputs, final = self.encoder(embedded, source.lengths)
        memory = self.decoder.attention.prepare(outputs, source.lengths)
        return RecurrentState(self.decoder.start(final), memory)

    def step(self, tokens: Tensor, state: RecurrentState) -> tuple[Tensor, RecurrentState]:
        embedded = self.embeddings.of_target(tokens.flatten())
        projected = self.decoder.first.input(embedded)
        features, _, decoder = self.decoder(projected, state.decoder, state.memory)
        logits = self.embeddings.logits(self._read_out(features, embedded))
        return logits.unflatten(0, tokens.shape), state._replace(decoder=decoder)

    def reorder(self, state: RecurrentState, sentences: Tensor, parents: Tensor) -> RecurrentState:
        decoder, memory, beam = state
        rows = (sentences[:, None] * beam + parents).flatten()
        if parents.shape != (len(memory.lengths) // beam, beam):
            memory = memory.select(rows.cpu().numpy())
        return RecurrentState([part[rows] for part in decoder], memory, parents.size(1))

    def alignment(self, source: Packed, target: Packed) -> Tensor:
        weights: list[Tensor] = []
        self(source, target, weights)
        return torch.cat(weights)[None, None]

    def _read_out(self, features: Tensor, embedded: Tensor) -> Tensor:
        states: Tensor = self.output_norm(self.decoder.read_out(features, embedded))
        return states

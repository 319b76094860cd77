"""GRU and LSTM cells, and a packed batch arranged by time step for them.

The cells compute what torch's do. They are written out so that the input's share of the gates can
be projected for all steps in one product, outside the loop.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from heedful.pipeline.networks.packed import Ints, as_indices, starts_of


class Timeline:
    """Longest sequences first, so that those still running at a step are a prefix of the batch."""

    def __init__(self, lengths: Ints, device: torch.device) -> None:
        order = np.argsort(-lengths, kind="stable")
        steps = np.arange(lengths.max())[:, None]
        running = steps < lengths[order]  # (steps, B)
        rows = (starts_of(lengths)[order] + steps)[running]
        self.sizes: list[int] = running.sum(1).tolist()
        self.order = order
        self._unorder = as_indices(order.argsort(), device)
        self._rows, self._unrows = as_indices(rows, device), as_indices(rows.argsort(), device)

    def by_step(self, packed: Tensor) -> Tensor:
        return packed.index_select(0, self._rows)

    def by_sequence(self, stepped: Tensor) -> Tensor:
        return stepped.index_select(0, self._unrows)

    def in_batch_order(self, longest_first: Tensor) -> Tensor:
        return longest_first.index_select(0, self._unorder)


class Cell(nn.Module, ABC):
    gates: ClassVar[int]
    vectors: ClassVar[int]  # in a state, side by side; the first is the output

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.input = nn.Linear(input_width, self.gates * width)
        self.hidden = nn.Linear(width, self.gates * width)

    @abstractmethod
    def forward(self, projected: Tensor, state: Tensor) -> Tensor:
        """The next state, given `self.input` of the step's input."""

    def output(self, state: Tensor) -> Tensor:
        return state if self.vectors == 1 else state[..., : self.width]

    def scan(self, inputs: Tensor, sizes: list[int], reverse: bool) -> tuple[Tensor, Tensor]:
        """Run over (T, D) rows in step order. Gives every output, and each sequence's last."""
        steps = self.input(inputs).split(sizes)
        state = inputs.new_zeros(0, self.vectors * self.width)
        states = []
        for step in reversed(steps) if reverse else steps:
            # Sequences leave going forward, and join with a zero state going back.
            if len(step) != len(state):
                state = nn.functional.pad(state, (0, 0, 0, len(step) - len(state)))
            state = self(step, state)
            states.append(state)
        if reverse:
            return self.output(torch.cat(states[::-1])), self.output(state)
        ended = [state[later:] for state, later in zip(states, [*sizes[1:], 0], strict=True)]
        return self.output(torch.cat(states)), self.output(torch.cat(ended[::-1]))


class GruCell(Cell):
    gates, vectors = 3, 1

    def forward(self, projected: Tensor, state: Tensor) -> Tensor:
        widths = [2 * self.width, self.width]
        input_gates, input_new = projected.split(widths, -1)
        state_gates, state_new = self.hidden(state).split(widths, -1)
        reset, update = (input_gates + state_gates).sigmoid_().chunk(2, -1)
        new = torch.addcmul(input_new, reset, state_new).tanh_()
        return torch.addcmul(new, update, state - new)


class LstmCell(Cell):
    gates, vectors = 4, 2

    def forward(self, projected: Tensor, state: Tensor) -> Tensor:
        output, memory = state.chunk(2, -1)
        write, forget, new, show = (projected + self.hidden(output)).chunk(4, -1)
        memory = forget.sigmoid() * memory + write.sigmoid() * new.tanh()
        return torch.cat([show.sigmoid() * memory.tanh(), memory], -1)


CELLS: dict[str, type[GruCell] | type[LstmCell]] = {"gru": GruCell, "lstm": LstmCell}

"""GRU and LSTM cells, and a packed batch in time-major order for them.

The cells compute what torch's do. They are written out so that the input's share of the gates can
be projected for all steps in one matmul, outside the loop.
"""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from heedful.pipeline.ops.packed import Ints, as_indices, starts_of


class TimeMajor(NamedTuple):
    """Longest sequences first, so that those still running at a step are a prefix of the batch."""

    batch_sizes: list[int]  # of each step
    sorted_indices: Tensor  # (B,)
    unsorted_indices: Tensor
    rows_by_step: Tensor  # (T,)
    rows_by_sequence: Tensor

    @classmethod
    def of(cls, lengths: Ints, device: torch.device | None = None) -> "TimeMajor":
        order = longest_first(lengths)
        steps = np.arange(lengths.max())[:, None]
        running = steps < lengths[order]  # (steps, B)
        rows = (starts_of(lengths)[order] + steps)[running]
        indices = order, order.argsort(), rows, rows.argsort()
        return cls(running.sum(1).tolist(), *(as_indices(each, device) for each in indices))

    def by_step(self, packed: Tensor) -> Tensor:
        return packed.index_select(0, self.rows_by_step)

    def by_sequence(self, stepped: Tensor) -> Tensor:
        return stepped.index_select(0, self.rows_by_sequence)


def longest_first(lengths: Ints) -> Ints:
    return np.argsort(-lengths, kind="stable")


class Cell(nn.Module, ABC):
    """A state is the output h, and in an LSTM then the cell state c, side by side."""

    gates: ClassVar[int]
    vectors: ClassVar[int]  # in a state

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.input = nn.Linear(input_width, self.gates * width)
        self.hidden = nn.Linear(width, self.gates * width)

    def forward(self, x: Tensor, state: Tensor) -> Tensor:
        return self.update(self.input(x), state)

    @abstractmethod
    def update(self, input_gates: Tensor, state: Tensor) -> Tensor:
        """The next state, given `self.input(x)`."""

    def output(self, state: Tensor) -> Tensor:
        return state if self.vectors == 1 else state[..., : self.width]


class GruCell(Cell):
    """r, z = sigmoid(W x + U h);  n = tanh(W x + r * U h);  h' = (1 - z) * n + z * h."""

    gates, vectors = 3, 1

    def update(self, input_gates: Tensor, state: Tensor) -> Tensor:
        if _has_kernels(state):  # the one that nn.GRUCell launches
            fused: Tensor = torch.ops.aten._thnn_fused_gru_cell(
                input_gates, self.hidden(state), state
            )[0]
            return fused
        widths = [2 * self.width, self.width]
        input_rz, input_new = input_gates.split(widths, -1)
        state_rz, state_new = self.hidden(state).split(widths, -1)
        reset, update = (input_rz + state_rz).sigmoid_().chunk(2, -1)
        new = torch.addcmul(input_new, reset, state_new).tanh_()
        return torch.addcmul(new, update, state - new)


class LstmCell(Cell):
    """i, f, g, o = W x + U h;  c' = sig(f) * c + sig(i) * tanh(g);  h' = sig(o) * tanh(c')."""

    gates, vectors = 4, 2

    def update(self, input_gates: Tensor, state: Tensor) -> Tensor:
        h, c = state.chunk(2, -1)
        input_gate, forget_gate, cell_gate, output_gate = (input_gates + self.hidden(h)).chunk(
            4, -1
        )
        c = forget_gate.sigmoid() * c + input_gate.sigmoid() * cell_gate.tanh()
        return torch.cat([output_gate.sigmoid() * c.tanh(), c], -1)


def run_layer(cells: list[Cell], inputs: Tensor, batch_sizes: list[int]) -> tuple[Tensor, Tensor]:
    """Read time-major (T, D) rows forwards with one cell, and backwards with a second if given.

    Gives every output, and each sequence's last, with the directions side by side.
    """
    run = run_torchs_layer if _has_kernels(inputs) else run_layer_by_steps
    return run(cells, inputs, batch_sizes)


def _has_kernels(x: Tensor) -> bool:
    """A compiler fuses the formulas itself."""
    if not x.is_cuda or torch.compiler.is_compiling():
        return False
    return bool(torch.backends.cudnn.enabled and torch.backends.cudnn.is_available())


def run_torchs_layer(
    cells: list[Cell], inputs: Tensor, batch_sizes: list[int]
) -> tuple[Tensor, Tensor]:
    """On a GPU this is cuDNN, in one call. It stays in fp32, which every release of it takes."""
    layers = [layer for cell in cells for layer in (cell.input, cell.hidden)]
    parts = [*(layer.weight for layer in layers), *(layer.bias for layer in layers)]
    # One buffer in cuDNN's order, matrices first. Otherwise it copies them itself, with a warning.
    flat = torch.cat([each.flatten() for each in parts]).split([each.numel() for each in parts])
    parts = [view.view_as(each) for view, each in zip(flat, parts, strict=True)]
    weights = [
        parts[first + n]
        for first in range(0, len(layers), 2)
        for n in (0, 1, len(layers), len(layers) + 1)
    ]
    zeros = inputs.new_zeros(len(cells), batch_sizes[0], cells[0].width)
    sizes, options = (
        torch.tensor(batch_sizes),
        (True, 1, 0.0, torch.is_grad_enabled(), len(cells) == 2),
    )
    with torch.autocast(inputs.device.type, enabled=False):
        if isinstance(cells[0], LstmCell):
            outputs, final, _ = torch.lstm(inputs, sizes, [zeros, zeros], weights, *options)
        else:
            outputs, final = torch.gru(inputs, sizes, zeros, weights, *options)
    return outputs, final.transpose(0, 1).flatten(1)


def run_layer_by_steps(
    cells: list[Cell], inputs: Tensor, batch_sizes: list[int]
) -> tuple[Tensor, Tensor]:
    runs = [_scan(cell, inputs, batch_sizes, reverse=i == 1) for i, cell in enumerate(cells)]
    outputs, final = (torch.cat(parts, -1) for parts in zip(*runs, strict=True))
    return outputs, final


def _scan(cell: Cell, inputs: Tensor, sizes: list[int], reverse: bool) -> tuple[Tensor, Tensor]:
    steps = cell.input(inputs).split(sizes)
    state = inputs.new_zeros(0, cell.vectors * cell.width)
    states = []
    for step in reversed(steps) if reverse else steps:
        # Sequences leave going forward, and join with a zero state going back.
        if len(step) != len(state):
            state = nn.functional.pad(state, (0, 0, 0, len(step) - len(state)))
        state = cell.update(step, state)
        states.append(state)
    if reverse:
        return cell.output(torch.cat(states[::-1])), cell.output(state)
    ended = [state[later:] for state, later in zip(states, [*sizes[1:], 0], strict=True)]
    return cell.output(torch.cat(states)), cell.output(torch.cat(ended[::-1]))

"""GRU and LSTM cells, and a packed batch in time-major order for them.

The cells compute what torch's do. They are written out so that the input's share of the gates can
be projected for all steps in one matmul, outside the loop.
"""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from heedful.pipeline.ops.packed import Ints, as_indices, positions_in, starts_of
from heedful.pipeline.ops.precision import for_matmuls

# The kernel that nn.GRUCell launches. It is private, and without it the formulas serve.
FUSED_GRU_CELL = getattr(torch.ops.aten, "_thnn_fused_gru_cell", None)


class Rectangle(NamedTuple):
    """Where the sequences end among the (steps * B) rows, when all run through all steps."""

    last_rows: Tensor  # (B,)
    mirrored_rows: Tensor  # (steps * B,) reverses each sequence, and leaves its padding after it


class TimeMajor(NamedTuple):
    """Longest sequences first, so that those still running at a step are a prefix of the batch."""

    batch_sizes: tuple[int, ...]  # of each step
    sorted_indices: Tensor  # (B,)
    unsorted_indices: Tensor
    rows_by_step: Tensor  # (T,), or in a rectangle (steps * B,)
    rows_by_sequence: Tensor  # (T,)
    rectangle: Rectangle | None = None

    @classmethod
    def of(cls, lengths: Ints, device: torch.device | None = None) -> "TimeMajor":
        """The batch shrinks as its sequences end."""
        order = longest_first(lengths)
        steps = np.arange(lengths.max())[:, None]
        running = steps < lengths[order]  # (steps, B)
        rows = (starts_of(lengths)[order] + steps)[running]
        return cls(
            tuple(running.sum(1).tolist()),
            as_indices(order, device),
            as_indices(order.argsort(), device),
            as_indices(rows, device),
            as_indices(rows.argsort(), device),
        )

    @classmethod
    def rectangular(cls, lengths: Ints, step_count: int) -> "TimeMajor":
        """No shape depends on the lengths: a sequence that has ended repeats its last row."""
        order, count = longest_first(lengths), len(lengths)
        steps, columns, last = np.arange(step_count)[:, None], np.arange(count), lengths[order] - 1
        rows = starts_of(lengths)[order] + np.minimum(steps, last)  # (steps, B)
        mirrored = np.where(steps <= last, last - steps, steps) * count + columns
        return cls(
            (count,) * step_count,
            as_indices(order),
            as_indices(order.argsort()),
            as_indices(rows.ravel()),
            as_indices(positions_in(lengths) * count + order.argsort().repeat(lengths)),
            Rectangle(as_indices(last * count + columns), as_indices(mirrored.ravel())),
        )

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

    def update(self, input_gates: Tensor, state: Tensor) -> Tensor:
        """The next state, given `self.input(x)`."""
        return self.gated(input_gates, self.hidden(self.output(state)), state)

    @abstractmethod
    def gated(self, input_gates: Tensor, hidden_gates: Tensor, state: Tensor) -> Tensor:
        """The next state, given W x and U h. It reads no weights."""

    def output(self, state: Tensor) -> Tensor:
        return state if self.vectors == 1 else state[..., : self.width]


class GruCell(Cell):
    """r, z = sigmoid(W x + U h);  n = tanh(W x + r * U h);  h' = (1 - z) * n + z * h."""

    gates, vectors = 3, 1

    def gated(self, input_gates: Tensor, hidden_gates: Tensor, state: Tensor) -> Tensor:
        if _has_kernels(state) and FUSED_GRU_CELL is not None:
            fused: Tensor = FUSED_GRU_CELL(input_gates, hidden_gates, state)[0]
            return fused
        widths = [2 * self.width, self.width]
        input_rz, input_new = input_gates.split(widths, -1)
        state_rz, state_new = hidden_gates.split(widths, -1)
        reset, update = (input_rz + state_rz).sigmoid_().chunk(2, -1)
        new = torch.addcmul(input_new, reset, state_new).tanh_()
        return torch.addcmul(new, update, state - new)


class LstmCell(Cell):
    """i, f, g, o = W x + U h;  c' = sig(f) * c + sig(i) * tanh(g);  h' = sig(o) * tanh(c')."""

    gates, vectors = 4, 2

    def gated(self, input_gates: Tensor, hidden_gates: Tensor, state: Tensor) -> Tensor:
        input_gate, forget_gate, cell_gate, output_gate = (input_gates + hidden_gates).chunk(4, -1)
        c = state[..., self.width :]
        c = forget_gate.sigmoid() * c + input_gate.sigmoid() * cell_gate.tanh()
        return torch.cat([output_gate.sigmoid() * c.tanh(), c], -1)


def run_layer(cells: list[Cell], inputs: Tensor, steps: TimeMajor) -> tuple[Tensor, Tensor]:
    """Read time-major (T, D) rows forwards with one cell, and backwards with a second if given.

    Gives every output, and each sequence's last, with the directions side by side.
    """
    if steps.rectangle is not None:
        return _run_rectangle(cells, inputs, steps.rectangle)
    run = run_torchs_layer if _has_kernels(inputs) else _run_shrinking
    return run(cells, inputs, list(steps.batch_sizes))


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


def _run_rectangle(
    cells: list[Cell], inputs: Tensor, rectangle: Rectangle
) -> tuple[Tensor, Tensor]:
    """The second direction reads a mirror image forwards, so that one matmul serves both."""

    def mirrored(rows: Tensor, direction: int) -> Tensor:
        return rows.index_select(0, rectangle.mirrored_rows) if direction else rows

    first, count = cells[0], len(rectangle.last_rows)
    of_cells = [cell.input(mirrored(inputs, n)) for n, cell in enumerate(cells)]
    gates = torch.cat([each.unflatten(0, (-1, count)) for each in of_cells], 1)  # (steps, 2 B, ·)
    matrices = for_matmuls(torch.stack([cell.hidden.weight for cell in cells])).mT
    biases = for_matmuls(torch.stack([cell.hidden.bias for cell in cells]))[:, None]
    state, states = gates.new_zeros(gates.size(1), first.vectors * first.width), []
    for input_gates in gates.unbind():
        hidden = torch.baddbmm(biases, first.output(state).unflatten(0, (-1, count)), matrices)
        state = first.gated(input_gates, hidden.flatten(0, 1), state)
        states.append(state)
    outputs = [each.flatten(0, 1) for each in first.output(torch.stack(states)).split(count, 1)]
    final = torch.cat([each.index_select(0, rectangle.last_rows) for each in outputs], -1)
    return torch.cat([mirrored(each, n) for n, each in enumerate(outputs)], -1), final


def _run_shrinking(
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

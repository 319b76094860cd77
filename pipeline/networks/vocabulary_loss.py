"""Cross-entropy over a vocabulary, a chunk of rows at a time, so full logits are never kept."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

# Logits at a time: on a CPU few enough to stay in cache, on a GPU enough to fill it.
CPU_CHUNK, GPU_CHUNK = 1 << 21, 1 << 27
FEWEST_ROWS = 256  # below this the products are bound by reading the table


def vocabulary_loss(
    states: Tensor, weight: Tensor, bias: Tensor, labels: Tensor, smoothing: float = 0.0
) -> tuple[Tensor, Tensor]:
    """The summed loss of `states @ weight.T + bias` to train on, and the same unsmoothed."""
    losses: tuple[Tensor, Tensor] = _FusedLoss.apply(states, weight, bias, labels, smoothing)
    return losses


@torch.no_grad()
def label_scores(
    states: Tensor, weight: Tensor, bias: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor]:
    """For each of the T rows, its loss and whether its label is the likeliest token."""
    losses = torch.empty(len(labels), dtype=bias.dtype, device=labels.device)
    correct = torch.empty_like(labels, dtype=torch.bool)
    for rows, log_probs in _chunks(states, weight, bias):
        of_label = log_probs.gather(1, labels[rows, None]).squeeze(1)
        losses[rows], correct[rows] = -of_label, of_label == log_probs.amax(1)
    return losses, correct


def _chunks(states: Tensor, weight: Tensor, bias: Tensor) -> Iterator[tuple[slice, Tensor]]:
    size = max(FEWEST_ROWS, (GPU_CHUNK if states.is_cuda else CPU_CHUNK) // len(weight))
    for start in range(0, len(states), size):
        rows = slice(start, start + size)
        logits = torch.nn.functional.linear(states[rows], weight, bias)
        yield rows, logits.log_softmax(1, dtype=bias.dtype)


class _FusedLoss(torch.autograd.Function):
    """The gradient of the logits is softmax - target, so each chunk's is spent at once."""

    @staticmethod
    def forward(
        ctx: Any, states: Tensor, weight: Tensor, bias: Tensor, labels: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        of_states = torch.empty_like(states, dtype=weight.dtype)
        of_weight, of_bias = torch.zeros_like(weight), torch.zeros_like(bias)
        plain, uniform = bias.new_zeros(()), bias.new_zeros(())
        mixed = torch.is_autocast_enabled(states.device.type)
        for rows, log_probs in _chunks(states, weight, bias):
            label = labels[rows, None]
            plain -= log_probs.gather(1, label).sum()
            if smoothing:
                uniform -= log_probs.sum() / len(weight)
            of_logits = log_probs.exp_()
            if smoothing:
                of_logits -= smoothing / len(weight)
            of_logits.scatter_add_(1, label, of_logits.new_full(label.shape, smoothing - 1))
            of_bias += of_logits.sum(0)
            of_states[rows] = of_logits @ weight
            if mixed:  # autocast leaves in-place products alone
                of_weight += of_logits.T @ states[rows]
            else:
                of_weight.addmm_(of_logits.T, states[rows])
        ctx.save_for_backward(of_states, of_weight, of_bias)
        ctx.mark_non_differentiable(plain)
        return (1 - smoothing) * plain + smoothing * uniform, plain

    @staticmethod
    def backward(ctx: Any, scale: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * scale for gradient in ctx.saved_tensors), None, None

"""cross_entropy(states @ weight.T + bias, labels), by chunks of rows: no full logits are kept."""

from typing import Any

import torch
from torch import Tensor

from heedful.pipeline.ops.precision import for_matmuls

# Logits at a time: on a CPU few enough to stay in cache, on a GPU enough to fill it.
CPU_CHUNK, GPU_CHUNK = 1 << 22, 1 << 27
FEWEST_ROWS = 256  # below this the matmuls are bound by reading the matrix
# The matrix's gradient is faster to sum transposed with AVX-512, and as it stands with AVX2.
SUM_TRANSPOSED = torch.backends.cpu.get_cpu_capability() != "AVX2"


def linear_cross_entropy(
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
    for rows in _chunks(states, weight):
        logits = torch.nn.functional.linear(states[rows], weight, bias)
        log_probs = logits.log_softmax(1, dtype=bias.dtype)
        at_label = log_probs.gather(1, labels[rows, None]).squeeze(1)
        losses[rows], correct[rows] = -at_label, at_label == log_probs.amax(1)
    return losses, correct


def _chunks(states: Tensor, weight: Tensor) -> list[slice]:
    size = max(FEWEST_ROWS, (GPU_CHUNK if states.is_cuda else CPU_CHUNK) // len(weight))
    return [slice(start, start + size) for start in range(0, len(states), size)]


def _with_column(matrix: Tensor, column: Tensor) -> Tensor:
    """With zeros after it, since a GPU's fast matmuls need a multiple of 8 columns."""
    zeros = matrix.new_zeros(len(matrix), 7)
    return torch.cat([matrix, column[:, None].to(matrix.dtype), zeros], 1)


class _FusedLoss(torch.autograd.Function):
    """The gradient of the logits is softmax - target, so each chunk goes backward right away."""

    @staticmethod
    def forward(
        ctx: Any, states: Tensor, weight: Tensor, bias: Tensor, labels: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        # The bias is one more column of the matrix, which spares two passes over the logits.
        x = _with_column(for_matmuls(states), states.new_ones(len(states)))
        matrix, width = _with_column(for_matmuls(weight), bias), weight.size(1)
        # fp16 would round most probabilities to 0; bf16 has the range of fp32.
        wide = bias.dtype if x.dtype == torch.float16 else x.dtype
        grad_states = torch.empty_like(states, dtype=weight.dtype)
        as_it_stands = x.is_cpu and not SUM_TRANSPOSED
        grad_matrix = (
            weight.new_zeros(matrix.shape).T if as_it_stands else weight.new_zeros(matrix.T.shape)
        )
        chunks = _chunks(states, weight)
        buffer = x.new_empty(len(x[chunks[0]]) if chunks else 0, len(matrix))
        plain = bias.new_zeros(())
        with torch.autocast(states.device.type, enabled=False):
            for rows in chunks:
                label = labels[rows, None]
                logits = torch.mm(x[rows], matrix.T, out=buffer[: len(label)]).to(wide)
                probs = torch.softmax(logits, 1, out=logits)
                at_label = probs.gather(1, label).to(bias.dtype)
                plain -= at_label.clamp(min=torch.finfo(wide).tiny).log().sum()
                grad_logits = probs.scatter_(1, label, (at_label - (1 - smoothing)).to(wide))
                grad_logits = grad_logits.to(x.dtype)
                grad_states[rows] = grad_logits @ matrix[:, :width]
                if grad_matrix.dtype == x.dtype:
                    grad_matrix.addmm_(x[rows].T, grad_logits)
                else:
                    grad_matrix += x[rows].T @ grad_logits
            grad_weight, grad_bias = grad_matrix[:width].T.contiguous(), grad_matrix[width]
            smoothed = plain.clone()
            if smoothing:
                # Smoothing adds s * (label's logit - mean logit), which needs no pass over logits.
                states, mean = states.to(weight.dtype), weight.mean(0)
                above = (states * (weight[labels] - mean)).sum(1) + bias[labels] - bias.mean()
                smoothed += smoothing * above.sum()
                grad_states -= smoothing * mean
                grad_weight -= smoothing / len(weight) * states.sum(0)
                grad_bias -= smoothing / len(weight) * len(states)
        ctx.save_for_backward(grad_states, grad_weight, grad_bias)
        ctx.mark_non_differentiable(plain)
        return smoothed, plain

    @staticmethod
    def backward(ctx: Any, scale: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError("heedful's loss has no second derivative (create_graph)")
        return *(gradient * scale for gradient in ctx.saved_tensors), None, None

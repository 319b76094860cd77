"""cross_entropy(states @ weight.T + bias, labels), by chunks of rows: no full logits are kept."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from heedful.pipeline.ops.filler import IGNORED, filler_for
from heedful.pipeline.ops.precision import matmul_dtype

# Logits at a time: on a CPU few enough to stay in cache, on a GPU enough to fill it.
CPU_CHUNK, GPU_CHUNK = 1 << 22, 1 << 27
FEWEST_ROWS = 256  # below this the matmuls are bound by reading the matrix
ALIGNMENT = 8  # fast matmuls need sizes that are multiples of it
# The matrix's gradient is faster to sum transposed with AVX-512, and as it stands with AVX2.
SUM_TRANSPOSED = torch.backends.cpu.get_cpu_capability() != "AVX2"


def plain_cross_entropy(
    states: Tensor,
    weight: Tensor,
    bias: Tensor,
    labels: Tensor,
    smoothing: float = 0.0,
    consistency: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """The formula: the summed loss to train on, and the same without regularisers.

    -100 is no label. With `consistency`, rows 2i and 2i + 1 are two passes p and q over one token,
    and the loss gains that times KL(p || q) + KL(q || p), as in R-Drop (Liang et al., 2021).
    """
    logits = _logits(states, weight, bias).to(bias.dtype)
    loss = nn.functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)
    if consistency:
        log_p, log_q = logits.log_softmax(1).unflatten(0, (-1, 2)).unbind(1)
        divergences = ((log_p.exp() - log_q.exp()) * (log_p - log_q)).sum(1)
        loss = loss + consistency * (divergences * (labels[::2] >= 0)).sum()
    return loss, nn.functional.cross_entropy(logits.detach(), labels, reduction="sum")


def linear_cross_entropy(
    states: Tensor,
    weight: Tensor,
    bias: Tensor,
    labels: Tensor,
    smoothing: float = 0.0,
    consistency: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """As `plain_cross_entropy`."""
    if spare := _filler_rows(len(labels), states):
        states = nn.functional.pad(states, (0, 0, 0, spare))
        labels = nn.functional.pad(labels, (0, spare), value=IGNORED)
    if matmul_dtype(states) != torch.float16 or not len(labels):
        losses: tuple[Tensor, Tensor] = _FusedLoss.apply(
            states, weight, bias, labels, smoothing, consistency
        )
        return losses
    # fp16 can hold these gradients only under the loss scale, which the backward pass brings.
    chunks = [
        checkpoint(
            plain_cross_entropy,
            states[rows],
            weight,
            bias,
            labels[rows],
            smoothing,
            consistency,
            use_reentrant=False,
            preserve_rng_state=False,
        )
        for rows in _chunks(states, weight)
    ]
    smoothed, plain = (torch.stack(each).sum() for each in zip(*chunks, strict=True))
    return smoothed, plain


@torch.no_grad()
def label_scores(
    states: Tensor, weight: Tensor, bias: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor]:
    """For each of the T rows, its loss and whether its label is the likeliest token."""
    losses = torch.empty(len(labels), dtype=bias.dtype, device=labels.device)
    correct = torch.empty_like(labels, dtype=torch.bool)
    for rows in _chunks(states, weight):
        log_probs = _logits(states[rows], weight, bias).log_softmax(1, dtype=bias.dtype)
        at_label = log_probs.gather(1, labels[rows, None]).squeeze(1)
        losses[rows], correct[rows] = -at_label, at_label == log_probs.amax(1)
    return losses, correct


def _chunks(states: Tensor, weight: Tensor) -> list[slice]:
    size = max(FEWEST_ROWS, (GPU_CHUNK if states.is_cuda else CPU_CHUNK) // len(weight))
    if states.is_cpu and len(states) > size:  # a small rest would read the whole matrix for little
        size = -(-len(states) // (len(states) // size))
        size += _filler_rows(size, states)
    size += size % 2  # two passes over a token stay together
    return [slice(start, start + size) for start in range(0, len(states), size)]


def _filler_rows(rows: int, states: Tensor) -> int:
    filler = filler_for(states.device, mixed=matmul_dtype(states) == torch.bfloat16)
    return filler.round_rows(rows) - rows


def _logits(states: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    size = len(weight)
    if weight.is_cuda and (spare := -size % ALIGNMENT):  # on a CPU the copy would cost more
        weight, bias = (
            nn.functional.pad(weight, (0, 0, 0, spare)),
            nn.functional.pad(bias, (0, spare)),
        )
    return nn.functional.linear(states, weight, bias)[:, :size]


def _with_column(matrix: Tensor, column: Tensor, dtype: torch.dtype, spare: int = 0) -> Tensor:
    """[matrix | column | zeros]. In `spare` further rows the column is as good as -inf."""
    rows, width = matrix.shape
    joined = matrix.new_empty(rows + spare, width + ALIGNMENT, dtype=dtype)
    joined[:, width:].zero_()
    joined[:rows, :width], joined[:rows, width] = matrix, column
    if spare:  # TF32 would round the least number to -inf, which times a filler's 0 is NaN
        joined[rows:].zero_()
        joined[rows:, width].fill_(torch.finfo(dtype).min / 2)
    return joined


class _FusedLoss(torch.autograd.Function):
    """The gradient of the logits is softmax - target, so each chunk goes backward right away."""

    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        weight: Tensor,
        bias: Tensor,
        labels: Tensor,
        smoothing: float,
        consistency: float,
    ) -> tuple[Tensor, Tensor]:
        (size, width), dtype = weight.shape, matmul_dtype(states)
        counts, labels = (labels >= 0).to(weight.dtype), labels.clamp(min=0)
        states = states * counts[:, None]
        # The bias is one more column of the matrix, which spares two passes over the logits.
        x = _with_column(states, counts, dtype)
        matrix = _with_column(weight, bias, dtype, -size % ALIGNMENT)
        grad_states, losses = torch.empty_like(states), torch.empty_like(counts)
        learns = ctx.needs_input_grad[1]  # of a fixed matrix, only the bias's column is summed
        summed = x if learns else x[:, width:]
        shape, as_it_stands = (summed.size(1), len(matrix)), x.is_cpu and not SUM_TRANSPOSED
        grad_matrix = weight.new_zeros(shape[::-1]).T if as_it_stands else weight.new_zeros(shape)
        chunks = _chunks(states, weight)
        buffer = x.new_empty(len(x[chunks[0]]) if chunks else 0, len(matrix))
        divergence = weight.new_zeros(())
        with torch.autocast(states.device.type, enabled=False):
            for rows in chunks:
                logits = torch.mm(x[rows], matrix.T, out=buffer[: len(x[rows])])
                gaps = logits[::2] - logits[1::2] if consistency else None
                probs = torch.softmax(logits, 1, out=logits)
                if gaps is not None:
                    grad_divergence, of_rows = _divergence(probs, gaps)
                    divergence += of_rows
                grad_logits, losses[rows] = _minus_target(probs, labels[rows], smoothing)
                if gaps is not None:
                    grad_logits.add_(grad_divergence, alpha=consistency)
                grad_states[rows] = grad_logits @ matrix[:, :width]
                if grad_matrix.dtype == dtype:
                    grad_matrix.addmm_(summed[rows].T, grad_logits)
                else:
                    grad_matrix += summed[rows].T @ grad_logits
            grad_weight, grad_bias = (
                grad_matrix[:-ALIGNMENT, :size].T,
                grad_matrix[-ALIGNMENT, :size],
            )
            if not as_it_stands:
                grad_weight = grad_weight.contiguous()
            plain = losses @ counts
            smoothed = plain.add(divergence, alpha=consistency)
            if smoothing:
                # Smoothing adds s * (label's logit - mean logit), which needs no pass over logits.
                mean = weight.mean(0)
                above = (states * (weight[labels] - mean)).sum(1) + bias[labels] - bias.mean()
                smoothed.add_(above @ counts, alpha=smoothing)
                grad_states.sub_(mean, alpha=smoothing)
                if learns:
                    grad_weight.sub_(states.sum(0), alpha=smoothing / size)
                grad_bias = grad_bias.sub(counts.sum(), alpha=smoothing / size)
        ctx.save_for_backward(grad_states.mul_(counts[:, None]), grad_weight, grad_bias)
        ctx.mark_non_differentiable(plain)
        return smoothed, plain

    @staticmethod
    def backward(ctx: Any, scale: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError("heedful's loss has no second derivative (create_graph)")
        of_states, of_weight, of_bias = torch._foreach_mul(ctx.saved_tensors, scale)
        return of_states, of_weight if ctx.needs_input_grad[1] else None, of_bias, None, None, None


def _divergence(probs: Tensor, gaps: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient for the logits, and the sum, of (p - q) . gaps over pairs of rows p and q.

    That is KL(p || q) + KL(q || p), where `gaps` are the differences of their logits.
    """
    pairs = probs.unflatten(0, (-1, 2))  # (T / 2, 2, V)
    gradient = pairs * gaps[:, None]
    means = gradient.sum(2, keepdim=True, dtype=torch.promote_types(probs.dtype, torch.float32))
    gradient.addcmul_(pairs, means.to(probs.dtype), value=-1)
    torch.sub(pairs[:, 0], pairs[:, 1], out=gaps)
    gradient[:, 0].add_(gaps)
    gradient[:, 1].add_(gaps).neg_()
    return gradient.flatten(0, 1), (means[:, 0] - means[:, 1]).sum()


def _minus_target(probs: Tensor, labels: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
    """In place, with 1 - smoothing as the target; and each row's -log p(label)."""
    # Not scatter_, which on a CPU takes all of a bf16 matrix through fp32 and back.
    places = torch.arange(len(labels), device=labels.device), labels
    at_label = probs[places].clamp_(min=torch.finfo(probs.dtype).tiny)
    if probs.dtype != torch.bfloat16:
        return probs.index_put_(places, at_label - (1 - smoothing)), -at_label.log()
    # bf16 rounds a p near 1 to 1, and still holds the other probabilities, whose sum is 1 - p.
    others = probs.index_put_(places, probs.new_zeros(())).sum(1)
    return probs.index_put_(places, smoothing - others), (others.float() / at_label).log1p_()

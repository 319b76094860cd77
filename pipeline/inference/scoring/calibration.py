"""What a classifier takes from validation data: honest probabilities, and a rule to decide by."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

# The precisions of Gaussian priors at "no change", which keep a few records from moving much.
_PRECISION = 4.0  # of each bias, and of the scale's logarithm below 0
_SHARPENING_PRECISION = 200.0  # above 0, where it also magnifies the errors on any other text
_STRENGTHS = 101  # that are tried, from 0 to 1
_TRUSTED = 100  # so many rare records' labels count as much as their probabilities
_DIGITS = 4


@torch.inference_mode(False)
@torch.enable_grad()
def fitted_calibration(
    logits: Tensor, labels: Tensor, rates: Tensor | None = None
) -> dict[str, Any]:
    """The likeliest p = softmax(scale * logits + bias), for (N, C) logits and (N,) labels.

    `rates` (C,) are the classes' true ones, where these labels do not show them.
    """
    logits, labels = logits.clone(), labels.clone()  # autograd takes no tensor of inference mode
    found = labels.bincount(minlength=logits.size(1)).clamp(min=1)
    weights = None if rates is None else rates * len(labels) / found
    usual = logits.mean(0)  # scaling around it leaves the classes' rates to the bias
    log_scale, bias = (logits.new_zeros(shape, requires_grad=True) for shape in ((), len(usual)))
    optimizer = torch.optim.LBFGS([log_scale, bias], max_iter=50, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        moved = usual + log_scale.exp() * (logits - usual) + bias
        of_scale = _SHARPENING_PRECISION if log_scale > 0 else _PRECISION
        prior = of_scale * log_scale.square() + _PRECISION * bias.square().sum()
        total = nn.functional.cross_entropy(moved, labels, weights, reduction="sum") + prior / 2
        total.backward()
        return total

    optimizer.step(loss)
    scale = log_scale.exp().item()
    return {"scale": round(scale, _DIGITS), "bias": rounded((1 - scale) * usual + bias)}


def fitted_offsets(logits: Tensor, labels: Tensor, most: Tensor) -> list[float]:
    """The share of `most` (C,) that, added to calibrated logits, gives the best macro F1.

    The labels of a few rare records would choose by chance, so the F1 is then mostly the one that
    the probabilities expect.
    """
    classes, rare = len(most), len(labels) - int(labels.bincount().max())
    known = nn.functional.one_hot(labels, classes).to(logits.dtype)
    truth = logits.softmax(1).lerp(known, rare / (rare + _TRUSTED))
    wanted = truth.sum(0)

    def macro_f1(strength: float) -> float:
        predicted = (logits + strength * most).argmax(1)
        hits = predicted.bincount(truth.gather(1, predicted[:, None])[:, 0], classes)
        return (2 * hits / (wanted + predicted.bincount(minlength=classes))).nanmean().item()

    strengths = np.linspace(0, 1, _STRENGTHS)
    merits = np.array(list(map(macro_f1, strengths)))
    # Of equally good ones the middle, which is the farthest from the records on both sides.
    best = strengths[merits == merits.max()]
    return rounded(best[(len(best) - 1) // 2] * most)


def rounded(values: Tensor) -> list[float]:
    return [round(value, _DIGITS) for value in values.tolist()]

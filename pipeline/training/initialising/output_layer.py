"""Whether a classifier's output layer serves new data, where no names of labels tell.

A head for sentiment and one for grammar may both have the classes 0 and 1, and every regression
has one output. So the layer is tried on a sample of the training data.
"""

import logging

import numpy as np
import torch
from torch import Tensor, nn

from heedful.pipeline.model import Model
from heedful.pipeline.networks.heads.classification import ClassificationHead
from heedful.pipeline.networks.heads.embedding import EmbeddingHead
from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.ops.packed import Packed
from heedful.preprocessing.cleaning.labels import as_number
from heedful.preprocessing.storage.prepared import PreparedFolder

log = logging.getLogger(__name__)

_RECORDS, _TOKENS = 128, 32_768  # the most that are tried
_RECORDS_AT_ONCE = 8
_NEARLY = 0.8
_STANDARD_ERRORS = 3  # by which the correlation with the labels must exceed 0


@torch.no_grad()
def fit_output_layer(init: Model, data: PreparedFolder, wanted: Architecture) -> None:
    """Give `init` an output layer for the labels of `data`, or take its own away."""
    head, ours, theirs = init.network, data.info.get("labels"), init.labels
    if isinstance(head, EmbeddingHead) and head.dense and wanted.head is not EmbeddingHead:
        log.warning(f"The Dense layers of {init.origin} are left out, so its vectors will change.")
    if not isinstance(head, ClassificationHead) or {init.task, data.task} != {"classification"}:
        return
    if (_are_names(ours) and _are_names(theirs)) or init.info == data.info:
        return
    if (mapping := _mapping(ours, theirs)) is None:
        return
    outputs, labels = _tried(init, data)
    targets = nn.functional.one_hot(labels, len(ours)).double() if ours else labels[:, None]
    logits = outputs @ mapping.T
    agreement = _correlation(logits if ours is None else logits - logits.mean(1, True), targets)
    if ours and not theirs and agreement < 0:  # the order of the classes is arbitrary
        mapping, agreement = -mapping, -agreement
    is_kept = agreement * len(labels) ** 0.5 >= _STANDARD_ERRORS
    log.info(
        f"The output layer of {init.origin} {'fits' if is_kept else 'does not fit'} these labels: "
        f"its correlation with {len(labels)} of them is {100 * agreement:.0f}."
    )
    layer = head.classifier
    del head.classifier
    if not is_kept:
        return
    shift = 0.0
    if ours is None:
        slope, intercept = _in_units_of(labels, outputs[:, 0], head, agreement)
        units = vars(wanted.head_config)
        mapping = mapping * slope / units["deviation"]
        shift = (intercept - units["mean"]) / units["deviation"]
    layer.weight = nn.Parameter((mapping @ layer.weight.double()).float())
    layer.bias = nn.Parameter((mapping @ layer.bias.double() + shift).float())
    head.classifier, init.info = layer, {"labels": ours}


def _are_names(labels: list[str] | None) -> bool:
    return any(as_number(label.removeprefix("LABEL_")) is None for label in labels or ())


def _mapping(ours: list[str] | None, theirs: list[str] | None) -> Tensor | None:
    """(new outputs, old outputs), if the old ones can stand for our labels."""
    if ours and theirs and set(ours) <= set(theirs):
        return torch.eye(len(theirs)).double()[[theirs.index(label) for label in ours]]
    if len(ours or ()) == len(theirs or ()):
        return torch.eye(len(ours) if ours else 1).double()
    if ours and len(ours) == 2 and not theirs:  # the output as the second one's log odds
        return torch.tensor([[-0.5], [0.5]]).double()
    return None


def _tried(init: Model, data: PreparedFolder) -> tuple[Tensor, Tensor]:
    """The (N, outputs) of the network for a sample, and its (N,) labels."""
    split, head = data.train, init.head
    all_labels, chances = np.array(split.values("label", np.arange(len(split)))), None
    if data.info["labels"]:  # as many of each class, or a rare one would be missing
        chances = 1 / np.bincount(all_labels)[all_labels] / len(np.unique(all_labels))
    sample = np.random.default_rng(0).choice(len(split), min(len(split), _RECORDS), False, chances)
    sample = sample[: 1 + np.searchsorted(split.lengths[sample].cumsum(), _TOKENS)]
    outputs = []
    for indices in np.array_split(sample, 1 + len(sample) // (_RECORDS_AT_ONCE + 1)):
        tokens, lengths = split.ragged("tokens", indices)
        known = np.where(tokens < len(init.vocabulary), tokens, init.vocabulary.unk_id)
        segments, _ = split.ragged("segment_ids", indices)
        inputs = head.inputs(Packed.from_flat(known, lengths), segments)
        positions = inputs.positions % head.bert.config.max_positions
        outputs.append(head(inputs._replace(positions=positions)))
    return torch.cat(outputs).double(), torch.tensor(all_labels[sample])


def _correlation(first: Tensor, second: Tensor) -> float:
    """Pearson's, over all columns at once. 0 where either is constant."""
    first, second = ((each - each.mean(0)).flatten() for each in (first, second))
    return nn.functional.cosine_similarity(first, second, dim=0, eps=1e-300).item()


def _in_units_of(
    labels: Tensor, outputs: Tensor, head: ClassificationHead, correlation: float
) -> tuple[float, float]:
    """The slope and intercept from outputs to labels: the head's own, if they nearly fit."""
    explained = 1 - (head.in_label_units(outputs) - labels).square().mean() / labels.var()
    if explained >= _NEARLY * correlation**2:  # which the best line would explain
        return head.config.deviation, head.config.mean
    slope = correlation * (labels.std() / outputs.std()).item()
    return slope, (labels.mean() - slope * outputs.mean()).item()

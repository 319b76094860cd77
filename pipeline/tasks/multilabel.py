"""Any number of labels for a text or a pair, each decided alone from [CLS]."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from heedful.pipeline.inference.predictors.multilabel import MultiLabeller
from heedful.pipeline.inference.scoring.label_scores import best_threshold, multilabel_scores
from heedful.pipeline.model import Model
from heedful.pipeline.networks.heads.classification import ClassificationHeadConfig
from heedful.pipeline.networks.heads.multilabel import MultiLabelHead
from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.ops.encoder_input import EncoderInput
from heedful.pipeline.ops.filler import IGNORED, NO_FILLER, SEQUENCES, Filler
from heedful.pipeline.ops.packed import Ints
from heedful.pipeline.reports.classes import LabelProbabilities, MultiLabelEvaluation
from heedful.pipeline.tasks.base import Examples, Scores
from heedful.pipeline.tasks.bert import with_head
from heedful.pipeline.tasks.labelled import FEW_RECORDS, LabelledExamples, LabelledTask
from heedful.preprocessing.cleaning.labels import LabelNumbers
from heedful.preprocessing.stages.multilabel import MultiLabelled, MultiLabelStage
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.split import Split


class MultiLabelledTexts(NamedTuple):
    inputs: EncoderInput
    labels: Tensor  # (B, L) 1 where a text has the label and else 0; IGNORED for a filler
    log_odds: Tensor  # (L,) of each label in the data


class MultiLabelExamples(LabelledExamples):
    def __init__(self, split: Split, log_odds: Tensor) -> None:
        super().__init__(split, MultiLabelStage, MultiLabelHead)
        self.log_odds = log_odds

    def train_batch(
        self, indices: Ints, epoch: int, filler: Filler = NO_FILLER
    ) -> MultiLabelledTexts:
        numbers, counts = self.split.ragged("labels", indices)
        labels = np.zeros((len(indices), len(self.log_odds)), np.float32)
        labels[np.arange(len(indices)).repeat(counts), numbers] = 1
        filled = filler.labels(torch.from_numpy(labels), SEQUENCES)
        return MultiLabelledTexts(self.inputs(indices, filler), filled, self.log_odds)


class MultiLabelTask(LabelledTask):
    stage = MultiLabelStage
    monitor = "macro_f1"

    def monitor_for(self, data: PreparedFolder) -> str:
        return "loss" if data.valid is not None and len(data.valid) < FEW_RECORDS else self.monitor

    @classmethod
    def architecture(cls, data: PreparedFolder, base: Architecture) -> Architecture:
        head = ClassificationHeadConfig(outputs=len(data.info["labels"]))
        pairs = data.settings["text_pair"] is not None
        return with_head(base, data, MultiLabelHead, head, pairs=pairs)

    @classmethod
    @torch.no_grad()
    def start_from_data(cls, model: Model, data: PreparedFolder) -> None:
        """From p = 1/2, the first steps would go into saying no to all."""
        assert isinstance(model.network, MultiLabelHead)
        model.network.classifier.bias.copy_(_log_odds(data))

    def examples(self, data: PreparedFolder, split: Split, seed: int) -> Examples:
        return MultiLabelExamples(split, _log_odds(data))

    def losses(self, batch: MultiLabelledTexts) -> tuple[Tensor, Tensor]:
        """A label that is present weighs w = sqrt(the odds against it), so rare ones are learnt.

        That would raise the best logit by log w. The loss adds this itself, so that the network
        still gives probabilities.
        """
        logits, labels = self.network(batch.inputs), batch.labels.clamp(min=0)
        log_weights, real = (-batch.log_odds / 2).clamp(min=0), batch.labels[:, 0] != IGNORED
        weighted = _losses(logits + log_weights, labels, log_weights.exp())
        return (weighted * real).sum()[None], (_losses(logits, labels) * real).sum()[None]

    def eval_step(self, batch: list[MultiLabelled], final: bool) -> list[LabelProbabilities]:
        numbers, results = LabelNumbers.of(self.model.info), list[LabelProbabilities]()
        for records, logits in MultiLabeller(self.model).logits_in_parts(batch):
            labels = torch.zeros_like(logits, dtype=torch.bool)
            for row, record in enumerate(records):
                labels[row, [numbers[label] for label in record.labels]] = True
            losses = _losses(logits, labels.double()).tolist()
            results += map(
                LabelProbabilities, labels.numpy(), logits.sigmoid().float().numpy(), losses
            )
        return results

    def calibrate(self, results: list[LabelProbabilities]) -> None:
        labels, probabilities, _ = map(np.array, zip(*results, strict=True))
        threshold = best_threshold(labels, probabilities)
        self.model.settings = self.model.settings | {"threshold": threshold}

    def metrics(self, results: list[LabelProbabilities]) -> Scores:
        labels, probabilities, losses = map(np.array, zip(*results, strict=True))
        threshold = MultiLabeller(self.model).threshold
        scores = multilabel_scores(labels, probabilities >= threshold, self.model.info["labels"])
        return {"threshold": threshold, "loss": float(losses.mean())} | scores

    def evaluation(self, **fields: Any) -> MultiLabelEvaluation:
        return MultiLabelEvaluation(**fields)


def _log_odds(data: PreparedFolder) -> Tensor:
    numbers, _ = data.train.ragged("labels", np.arange(len(data.train)))
    counts = torch.from_numpy(np.bincount(numbers, minlength=len(data.info["labels"])))
    return torch.logit((counts + 0.5) / (len(data.train) + 1))


def _losses(logits: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
    """(B,) from (B, L): the mean over the labels, as transformers takes it."""
    each = binary_cross_entropy_with_logits(logits, labels, pos_weight=weights, reduction="none")
    return each.mean(1)

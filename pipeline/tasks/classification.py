"""Classification or regression of a text or a pair, from [CLS]."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from heedful.pipeline.inference.predictors.classification import Classifier
from heedful.pipeline.inference.scoring.label_scores import (
    class_scores,
    correlations,
    scores_by_class,
)
from heedful.pipeline.model import Model
from heedful.pipeline.networks.heads.classification import (
    ClassificationHead,
    ClassificationHeadConfig,
)
from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.ops.encoder_input import EncoderInput
from heedful.pipeline.ops.filler import NO_FILLER, SEQUENCES, Filler
from heedful.pipeline.ops.packed import Ints
from heedful.pipeline.reports.classes import ClassEvaluation, Classified, ValueEvaluation
from heedful.pipeline.reports.evaluation import Evaluation
from heedful.pipeline.tasks.base import Examples, Scores, Task, TaskConfig
from heedful.pipeline.tasks.bert import with_head
from heedful.pipeline.tasks.labelled import LabelledExamples, LabelledTask
from heedful.preprocessing.cleaning.labels import LabelNumbers, is_imbalanced, listed
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.stages.classification import ClassificationStage, Labelled, value_of
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.split import Split


class LabelledTexts(NamedTuple):
    inputs: EncoderInput
    labels: Tensor  # (B,) classes, or values in standard units
    weights: Tensor  # (B,) of each record in the loss; 0 for a filler


class ClassificationExamples(LabelledExamples):
    def __init__(
        self, split: Split, config: ClassificationHeadConfig, class_weights: list[float] | None
    ) -> None:
        super().__init__(split, ClassificationStage, ClassificationHead)
        self.config, self.class_weights = config, class_weights

    def train_batch(self, indices: Ints, epoch: int, filler: Filler = NO_FILLER) -> LabelledTexts:
        inputs, labels = (
            self.inputs(indices, filler),
            torch.tensor(np.array(self.split.values("label", indices))),
        )
        weights = (
            torch.tensor(self.class_weights)[labels]
            if self.class_weights
            else torch.ones(len(labels))
        )
        if labels.is_floating_point():  # here in fp64, which the values need and some devices lack
            labels = ((labels - self.config.mean) / self.config.deviation).float()
        labels, weights = (filler.labels(each, SEQUENCES) for each in (labels, weights))
        return LabelledTexts(inputs, labels, weights.clamp(min=0))


@dataclass(frozen=True, kw_only=True)
class ClassificationConfig(TaskConfig):
    class_weights: str | list[float] | None = None


class ClassificationTask(LabelledTask):
    stage = ClassificationStage
    config_type = ClassificationConfig
    learning_rates = (1e-4, 3e-5, 2e-5)  # one label for a whole text is soon learnt by heart
    network: ClassificationHead

    def __init__(self, model: Model, config: ClassificationConfig | None = None) -> None:
        super().__init__(model, config)
        self.labels = model.labels
        self.positive: str | None = model.settings.get("positive")
        asked = config.class_weights if config else None
        self.class_weights = None if asked is None else self._weights(asked)

    @property
    def monitor(self) -> str:
        # Accuracy would choose the very model that class weights are meant to avoid.
        of_classes = "accuracy" if self.class_weights is None else "f1"
        return "pearson" if self.labels is None else of_classes

    def monitor_for(self, data: PreparedFolder) -> str:
        counts = data.info.get("label_counts")
        return "macro_f1" if counts and is_imbalanced(counts) else self.monitor

    @classmethod
    def architecture(cls, data: PreparedFolder, base: Architecture) -> Architecture:
        units = {key: data.info[key] for key in ("mean", "deviation") if key in data.info}
        head = ClassificationHeadConfig(outputs=len(data.info["labels"] or ["value"]), **units)
        pairs = data.settings["text_pair"] is not None
        return with_head(base, data, ClassificationHead, head, pairs=pairs)

    def examples(self, data: PreparedFolder, split: Split, seed: int) -> Examples:
        return ClassificationExamples(split, self.network.config, self.class_weights)

    def losses(self, batch: LabelledTexts) -> tuple[Tensor, Tensor]:
        logits = self.network(batch.inputs)
        if self.labels is None:
            squared = ((logits[:, 0] - batch.labels).square() * batch.weights).sum()[None]
            return squared, squared * self.network.config.deviation**2
        plain = nn.functional.cross_entropy(logits, batch.labels, reduction="none")
        return (plain * batch.weights).sum()[None], plain.sum()[None]

    def eval_step(self, batch: list[Labelled], final: bool) -> list[Classified]:
        parts = Classifier(self.model).logits_in_parts(batch)
        numbers = LabelNumbers.of(self.model.info)
        return [result for part in parts for result in self._classified(*part, numbers)]

    def _classified(
        self, batch: Sequence[Labelled], logits: Tensor, numbers: LabelNumbers
    ) -> list[Classified]:
        if self.labels is None:
            labels = logits.new_tensor([value_of(record.label) for record in batch])
            predicted, losses = logits[:, 0], (logits[:, 0] - labels).square()
        else:
            labels = torch.tensor([numbers[record.label] for record in batch])
            predicted = logits.argmax(1)
            losses = nn.functional.cross_entropy(logits, labels, reduction="none")
        columns = labels, predicted, losses, logits.softmax(1).amax(1)
        return list(map(Classified, *(column.tolist() for column in columns)))

    def metrics(self, results: list[Classified]) -> Scores:
        labels, predicted, losses, _ = map(np.array, zip(*results, strict=True))
        loss = {"loss": float(losses.mean())}
        if self.labels is None:
            return correlations(labels, predicted) | loss
        positive = self.positive or self.labels[-1]
        scores: Scores = class_scores(
            labels, predicted, len(self.labels), self.labels.index(positive)
        )
        scores |= loss | ({"positive": positive} if len(self.labels) == 2 else {})
        return scores | {"per_class": scores_by_class(labels, predicted, self.labels)["per_class"]}

    def evaluation(self, **fields: Any) -> Evaluation:
        return (ValueEvaluation if self.labels is None else ClassEvaluation)(**fields)

    def evaluate(self, data: PreparedFolder | None, options: dict[str, Any]) -> Evaluation:
        options = dict(options)
        self.positive = options.pop("positive", self.positive)
        labels = self.labels or []
        if self.positive is not None and (self.positive not in labels or len(labels) != 2):
            raise InputError(
                f"positive={self.positive} must be one of two classes. The model has: "
                f"{listed(labels) or 'none'}."
            )
        return super().evaluate(data, options)

    def as_baseline(self, model: Model) -> Task:
        task = ClassificationTask(super().as_baseline(model).model)
        if self.labels and len(self.labels) == 2 and set(self.labels) == set(task.labels or ()):
            task.positive = self.positive or self.labels[-1]
        return task

    def _weights(self, asked: list[float] | str) -> list[float]:
        """With a mean of 1 over the training records, so that optimizer.lr keeps its meaning."""
        if self.labels is None:
            raise InputError("task.class_weights needs classes, and these labels are real values.")
        counts = np.array(self.model.info["label_counts"])
        given = (1 / counts.clip(min=1)).tolist() if asked == "balanced" else asked
        if not (
            isinstance(given, list)
            and len(given) == len(counts)
            and all(0 < weight < np.inf for weight in given)
        ):
            raise InputError(
                f"task.class_weights={asked} must be balanced, or a list with a positive number "
                f"for each class, in this order: {listed(self.labels)}."
            )
        return list((np.array(given) / np.average(given, weights=counts)).tolist())

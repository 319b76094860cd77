"""Classification or regression of a text or a pair, from [CLS]."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from heedful.pipeline.inference.bert_head import Inputs
from heedful.pipeline.inference.classifier import Classifier
from heedful.pipeline.inference.label_scores import class_scores, correlations
from heedful.pipeline.interchange.model import Model
from heedful.pipeline.networks.heads import BertForClassification
from heedful.pipeline.networks.packed import Ints
from heedful.pipeline.tasks.base import Examples
from heedful.pipeline.tasks.labelled import LabelledExamples, LabelledTask
from heedful.preprocessing.cleaning.labels import listed
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.queries import Query
from heedful.preprocessing.stages.classification import ClassificationStage, Labelled, value_of
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.split import Split


class LabelledTexts(NamedTuple):
    inputs: Inputs
    labels: Tensor  # (B,) classes or values


class ClassificationExamples(LabelledExamples):
    def to_train(self, indices: Ints, pass_index: int) -> LabelledTexts:
        labels = torch.tensor(np.array(self.split.values("label", indices)))  # values stay fp64
        return LabelledTexts(self.inputs(indices), labels)


class ClassificationTask(LabelledTask):
    stage = ClassificationStage
    rates = (1e-4, 3e-5, 2e-5)  # one label for a whole text is soon learnt by heart
    network: BertForClassification

    def __init__(self, model: Model, *, class_weights: str | list[float] | None = None) -> None:
        super().__init__(model)
        self.classifier = Classifier(model)
        self.labels: list[str] | None = model.info["labels"]
        self.positive: str | None = model.settings.get("positive")
        self.class_weights = None if class_weights is None else self._weights(class_weights)
        # Accuracy would choose the very model that the weights are meant to avoid.
        of_classes = "accuracy" if class_weights is None else "f1"
        self.monitor = "pearson" if self.labels is None else of_classes

    @classmethod
    def architecture(cls, data: PreparedFolder, preset: dict[str, Any]) -> dict[str, Any]:
        encoder = cls.encoder(data, preset, pairs=data.settings["text_pair"] is not None)
        head: dict[str, Any] = {
            key: data.info[key] for key in ("mean", "deviation") if key in data.info
        }
        head["outputs"] = len(data.info["labels"] or ["value"])
        return {"network": "bert_classification", **encoder, **head}

    def examples(self, data: PreparedFolder, split: Split, seed: int) -> Examples:
        return ClassificationExamples(split, self.stage)

    def losses(self, batch: LabelledTexts) -> tuple[Tensor, Tensor]:
        logits = self.network(*batch.inputs)
        if self.labels is None:
            standard = ((batch.labels - self.network.mean) / self.network.deviation).float()
            squared = (logits[:, 0] - standard).square().sum()[None]
            return squared, squared * self.network.deviation**2
        plain = weighted = nn.functional.cross_entropy(logits, batch.labels, reduction="none")
        if self.class_weights is not None:
            weighted = plain * plain.new_tensor(self.class_weights)[batch.labels]
        return weighted.sum()[None], plain.sum()[None]

    def judge(self, batch: list[Labelled], final: bool) -> list[tuple[float, float, float]]:
        """The label, the prediction and the loss."""
        logits = self.classifier.logits([Query(record.texts) for record in batch])
        if self.labels is None:
            labels = logits.new_tensor([value_of(record.label) for record in batch])
            predicted, losses = logits[:, 0], (logits[:, 0] - labels).square()
        else:
            labels = torch.tensor([self.labels.index(record.label) for record in batch])
            predicted = logits.argmax(1)
            losses = nn.functional.cross_entropy(logits, labels, reduction="none")
        return list(zip(labels.tolist(), predicted.tolist(), losses.tolist(), strict=True))

    def metrics(self, judged: list[tuple[float, float, float]]) -> dict[str, Any]:
        labels, predicted, losses = map(np.array, zip(*judged, strict=True))
        if self.labels is None:
            scores = correlations(labels, predicted)
        else:
            positive = self.labels.index(self.positive or self.labels[-1])
            scores = class_scores(labels, predicted, len(self.labels), positive)
        return scores | {"loss": float(losses.mean())}

    def evaluate(self, data: PreparedFolder | None, **options: Any) -> dict[str, Any]:
        self.positive = options.pop("positive", self.positive)
        labels = self.labels or []
        if self.positive is not None and (self.positive not in labels or len(labels) != 2):
            raise InputError(
                f"positive={self.positive} must be one of two classes. The model has: "
                f"{listed(labels) or 'none'}."
            )
        return super().evaluate(data, **options)

    def _weights(self, asked: str | list[float]) -> list[float]:
        """Scaled to a mean of 1 over the training records, so that the rate keeps its meaning."""
        if self.labels is None:
            raise InputError("task.class_weights needs classes, and these labels are real values.")
        counts = np.array(self.model.info["label_counts"])
        given = (1 / counts).tolist() if asked == "balanced" else asked
        if not (
            isinstance(given, list)
            and len(given) == len(counts)
            and all(isinstance(weight, int | float) and 0 < weight < np.inf for weight in given)
        ):
            raise InputError(
                f"task.class_weights={asked} must be balanced, or a list with a positive number "
                f"for each class, in this order: {listed(self.labels)}."
            )
        return list((np.array(given) / np.average(given, weights=counts)).tolist())

"""Classification or regression of a text or a pair, from [CLS]."""

import copy
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from heedful.pipeline.inference.predictors.classification import Classifier
from heedful.pipeline.inference.scoring.calibration import (
    fitted_calibration,
    fitted_offsets,
    rounded,
)
from heedful.pipeline.inference.scoring.label_scores import (
    class_scores,
    correlations,
    scores_by_class,
    suited_score,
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
from heedful.pipeline.reports.rankings import with_rankings
from heedful.pipeline.schema import Share
from heedful.pipeline.tasks.base import Examples, Scores, Task, TaskConfig
from heedful.pipeline.tasks.bert import with_head
from heedful.pipeline.tasks.excerpts import Excerpts, has_long_texts
from heedful.pipeline.tasks.labelled import (
    FEW_RECORDS,
    FEWEST_STEPS,
    LabelledExamples,
    LabelledTask,
)
from heedful.pipeline.tasks.reranking import Reranking
from heedful.preprocessing.cleaning.labels import LabelNumbers, label_key, listed
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.stages.classification import ClassificationStage, Labelled, value_of
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.split import Split

RARE = 3  # times fewer records than the commonest class has
UNFITTED_STRENGTH = 0.75  # of the decision's offsets, with no validation data
FEWEST_COVERED = 0.8  # of the data, by the classes that validation has, to calibrate on it
_DECIDES = "decides"  # in a checkpoint


class LabelledTexts(NamedTuple):
    inputs: EncoderInput
    labels: Tensor  # (B,) classes, or values in standard units
    weights: Tensor  # (B,) of each record in the loss; 0 for a filler
    log_weights: Tensor  # (C,) of the classes


class ClassificationExamples(LabelledExamples):
    def __init__(
        self,
        split: Split,
        config: ClassificationHeadConfig,
        class_weights: list[float] | None,
        excerpts: Excerpts | None,
    ) -> None:
        super().__init__(split, ClassificationStage, ClassificationHead)
        self.config, self.class_weights, self.excerpts = config, class_weights, excerpts
        self.log_weights = torch.tensor(class_weights or [1.0]).log()

    def at(self, progress: float) -> Examples:
        if self.excerpts is None:
            return self
        moved = copy.copy(self)
        moved.longest = self.excerpts.length_at(progress)
        moved.excerpts = self.excerpts if moved.longest else None
        return moved

    def train_batch(self, indices: Ints, epoch: int, filler: Filler = NO_FILLER) -> LabelledTexts:
        if self.excerpts and self.longest:
            batch = self.excerpts.of(indices, self.longest, epoch)
            inputs = self.head.inputs(batch, np.zeros(len(batch.tokens), np.int64), None, filler)
        else:
            inputs = self.inputs(indices, filler)
        labels = torch.tensor(np.array(self.split.values("label", indices)))
        weights = (
            torch.tensor(self.class_weights)[labels]
            if self.class_weights
            else torch.ones(len(labels))
        )
        if labels.is_floating_point():  # here in fp64, which the values need and some devices lack
            labels = ((labels - self.config.mean) / self.config.deviation).float()
        labels, weights = (filler.labels(each, SEQUENCES) for each in (labels, weights))
        return LabelledTexts(inputs, labels, weights.clamp(min=0), self.log_weights)


@dataclass(frozen=True, kw_only=True)
class ClassificationConfig(TaskConfig):
    class_weights: str | list[float] | None = None
    excerpts: Share = 0.75


class ClassificationTask(LabelledTask):
    stage = ClassificationStage
    config_type = ClassificationConfig
    network: ClassificationHead
    config: ClassificationConfig

    def __init__(self, model: Model, config: ClassificationConfig | None = None) -> None:
        super().__init__(model, config)
        self.labels, self._as_prepared = model.labels, model.settings
        asked = config.class_weights if config else None
        self.class_weights = None if asked is None else self._weights(asked)
        self._has_costs = isinstance(asked, list)  # a user's own weights also make the decisions
        self.decides = config is not None and self.labels is not None  # so only in training
        if self.decides:
            model.settings = model.settings | self._first_settings()
        self.positive: str | None = model.settings.get("positive")

    def _first_settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        labels, counts = self.model.info["labels"], self.model.info["label_counts"]
        if len(labels) == 2 and self.model.settings.get("positive") is None:
            settings["positive"] = _positive(labels, counts)
        if self._has_costs:
            settings["decision_offsets"] = rounded(torch.tensor(self.class_weights).log())
        elif (most := self._most_offsets()) is not None:
            settings["decision_offsets"] = rounded(UNFITTED_STRENGTH * most)
        return settings

    def _most_offsets(self) -> Tensor | None:
        """Those that take the classes' rates out of the decision, if one is rare."""
        rarities = _rarities(self.model.info)
        return rarities.log() if rarities.max() >= RARE or self.class_weights else None

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[_DECIDES] = self.decides

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """A run that began with plain logits, and the last class as its positive, keeps them."""
        if not checkpoint.get(_DECIDES):
            self.decides, self.model.settings = False, self._as_prepared
            self.positive = self.model.settings.get("positive")

    @property
    def monitor(self) -> str:
        # Accuracy would choose the very model that class weights are meant to avoid.
        of_classes = "accuracy" if self.class_weights is None else "f1"
        return "pearson" if self.labels is None else of_classes

    def monitor_for(self, data: PreparedFolder) -> str:
        if data.valid is None:
            return self.monitor
        if self.labels is None:
            return "loss" if len(data.valid) < FEW_RECORDS else self.monitor
        counts = np.array(data.info["label_counts"])
        uncommon = len(data.valid) * (1 - counts.max() / counts.sum())
        if uncommon < FEW_RECORDS / 2:  # the commonest class adds little, however large
            return "loss"
        return "macro_f1" if self.class_weights else suited_score(counts)

    @classmethod
    def learning_rates(cls, data: PreparedFolder) -> tuple[float, ...]:
        """One label for a short text is soon learnt by heart."""
        return super().learning_rates(data) if has_long_texts(data) else (1e-4, 3e-5, 2e-5)

    @classmethod
    def fewest_steps(cls, data: PreparedFolder) -> int:
        """A step holds few records of a rare class."""
        is_rare = data.info["labels"] and _rarities(data.info).max() >= RARE
        return 2 * FEWEST_STEPS if is_rare else FEWEST_STEPS

    @classmethod
    def architecture(cls, data: PreparedFolder, base: Architecture) -> Architecture:
        units = {key: data.info[key] for key in ("mean", "deviation") if key in data.info}
        head = ClassificationHeadConfig(outputs=len(data.info["labels"] or ["value"]), **units)
        pairs = data.settings["text_pair"] is not None
        return with_head(base, data, ClassificationHead, head, pairs=pairs)

    @classmethod
    @torch.no_grad()
    def start_from_data(cls, model: Model, data: PreparedFolder) -> None:
        """From equal odds, the encoder would spend its first steps on the classes' rates."""
        assert isinstance(model.network, ClassificationHead)
        if model.labels is not None:
            rates = (torch.tensor(data.info["label_counts"]) + 0.5).log()
            model.network.classifier.bias.copy_(rates - rates.mean())

    def examples(self, data: PreparedFolder, split: Split, seed: int) -> Examples:
        excerpts = Excerpts(data, seed, self.config.excerpts) if has_long_texts(data) else None
        return ClassificationExamples(split, self.network.config, self.class_weights, excerpts)

    def losses(self, batch: LabelledTexts) -> tuple[Tensor, Tensor]:
        logits = self.network(batch.inputs)
        if self.labels is None:
            squared = ((logits[:, 0] - batch.labels).square() * batch.weights).sum()[None]
            return squared, squared * self.network.config.deviation**2
        plain = weighted = nn.functional.cross_entropy(logits, batch.labels, reduction="none")
        if self.class_weights and self.decides:
            # A weight would raise the best logit by its logarithm, so the loss adds that itself.
            raised = logits + batch.log_weights
            weighted = nn.functional.cross_entropy(raised, batch.labels, reduction="none")
        return (weighted * batch.weights).sum()[None], plain.sum()[None]

    def eval_step(self, batch: list[Labelled], final: bool) -> list[Classified]:
        numbers, results = LabelNumbers.of(self.model.info), []
        for records, logits in Classifier(self.model).logits_in_parts(batch):
            if self.labels is None:
                labels = logits.new_tensor([value_of(record.label) for record in records])
            else:
                labels = torch.tensor([numbers[record.label] for record in records])
            results += self._classified(labels, logits)
        return results

    def _classified(self, labels: Tensor, logits: Tensor) -> list[Classified]:
        classifier = Classifier(self.model)
        calibrated = classifier.calibrated(logits)
        if self.labels is None:
            predicted, losses = logits[:, 0], (logits[:, 0] - labels).square()
            probabilities = torch.ones_like(losses)
        else:
            predicted = classifier.decided(calibrated)
            losses = nn.functional.cross_entropy(calibrated, labels, reduction="none")
            probabilities = calibrated.softmax(1).gather(1, predicted[:, None])[:, 0]
        columns = [column.tolist() for column in (labels, predicted, losses, probabilities)]
        if self.decides:
            columns.append(list(logits.numpy()))
        return list(map(Classified, *columns))

    def calibrate(self, results: list[Classified]) -> None:
        if not (self.decides and all(math.isfinite(each.loss) for each in results)):
            return
        labels = torch.tensor([each.label for each in results])
        logits = torch.from_numpy(np.array([each.logits for each in results]))
        model, counts = self.model, logits.new_tensor(self.model.info["label_counts"])
        if counts[labels.unique()].sum() < FEWEST_COVERED * counts.sum():
            return
        # A few groups have rates of their own.
        rates = counts / counts.sum() if model.settings.get("group") else None
        model.settings = model.settings | {"calibration": fitted_calibration(logits, labels, rates)}
        if not self._has_costs and (most := self._most_offsets()) is not None:
            offsets = fitted_offsets(Classifier(model).calibrated(logits), labels, most)
            model.settings |= {"decision_offsets": offsets}
        results[:] = self._classified(labels, logits)

    def metrics(self, results: list[Classified]) -> Scores:
        labels, predicted, losses = map(np.array, zip(*(each[:3] for each in results), strict=True))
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
        positive = labels.index(self.positive or labels[-1]) if labels else 0
        settings = self.model.settings | options
        unlabelled = "text_pair" in settings and "label" not in settings and len(labels) <= 2
        if data is None and (unlabelled or "corpus" in options or "negative" in options):
            return Reranking(self.model, positive).evaluate(data, options)
        done = super().evaluate(data, options)
        if len(labels) > 2 or len(done.records[0].texts) < 2:
            return done
        wanted, given, _, sure = np.array([each[:4] for each in done.results]).T
        if labels:
            wanted, given = wanted == positive, np.where(given == positive, sure, 1 - sure)
        return with_rankings(done, wanted > 0, given)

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


def _rarities(info: dict[str, Any]) -> Tensor:
    """(C,) how many times as many records the commonest class has. 1 for a class with none."""
    counts = torch.tensor(info["label_counts"], dtype=torch.float64)
    return (counts.max() / counts).where(counts > 0, 1)


def _positive(labels: list[str], counts: list[int]) -> str:
    """Of two classes, 1 or true beside its opposite, and else the rarer one."""
    keys = list(map(label_key, labels))
    if set(keys) in ({"0", "1"}, {"false", "true"}):
        return labels[keys.index(max(keys))]
    return labels[counts[1] <= counts[0]]

"""What the downstream tasks share: a recipe for fine-tuning, and scoring text as it was written."""

import math
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from heedful.pipeline.inference.scoring.references import validation_name
from heedful.pipeline.model import Model
from heedful.pipeline.networks.heads.base import Head
from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.ops.encoder_input import EncoderInput
from heedful.pipeline.ops.filler import Filler
from heedful.pipeline.ops.packed import Ints, Packed
from heedful.pipeline.reports.evaluation import Evaluation
from heedful.pipeline.tasks.base import Examples, Suggestion, Task, power_of_two
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account
from heedful.preprocessing.stages.labelled import LabelledStage
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.split import Split
from heedful.preprocessing.utils.progress import track

EPOCHS = 3
RECORDS_IN_A_STEP = (16, 32)  # the range of the BERT paper
WANTED_STEPS = 500  # with fewer, fine-tuning ends before it has converged
STEPS_OF_A_LONG_EPOCH = 1_000  # a pretrained model needs only two of those, as on SQuAD
FEWEST_STEPS = 250  # a new head needs about so many, however small the data
WIDTHS = (128, 768, 1_024)  # of BERT-Tiny, BERT-base and BERT-large
FEW_RECORDS = 200  # of validation; under it, only the loss is fine enough to choose a model
_SCORED_AT_ONCE = 512


class LabelledExamples(Examples):
    def __init__(self, split: Split, stage: type[LabelledStage], head: type[Head]) -> None:
        super().__init__(split)
        self.stage, self.head = stage, head

    def inputs(self, indices: Ints, filler: Filler, marked: Ints | None = None) -> EncoderInput:
        batch = Packed.from_flat(*self.split.ragged("tokens", indices))
        return self.head.inputs(batch, self.split.ragged("segment_ids", indices)[0], marked, filler)

    def eval_batch(self, indices: Ints) -> list[Any]:
        return self.stage.stored_records(self.split, indices)


class LabelledTask(Task):
    """`eval_step` takes a list of the stage's records, from a validation split or from a file."""

    stage: ClassVar[type[LabelledStage]]
    examples_type: ClassVar[type[LabelledExamples]]

    @classmethod
    def suggest(
        cls,
        data: PreparedFolder,
        architecture: Architecture,
        pretrained: bool,
        epochs: float | None,
    ) -> Suggestion:
        tokens = data.train.token_count
        least, most = (records * tokens / len(data.train) for records in RECORDS_IN_A_STEP)
        in_a_step = min(max(EPOCHS * tokens / WANTED_STEPS, least), most, tokens / 16)
        batch_tokens = power_of_two(in_a_step, 128, power_of_two(least, 4_096, 32_768))
        steps, width = tokens / batch_tokens, architecture.config.width
        fewest = 2 if pretrained and steps >= STEPS_OF_A_LONG_EPOCH else EPOCHS
        return Suggestion(
            batch_tokens=batch_tokens,
            epochs=np.clip(math.ceil(cls.fewest_steps(data) / steps), fewest, 20).item(),
            dropout=0.1,
            lr=cls.fine_tuning_lr(data, width) if pretrained else 1e-3 * min(1, 128 / width),
            weight_decay=0.01,
        )

    @classmethod
    def fewest_steps(cls, data: PreparedFolder) -> int:
        return FEWEST_STEPS

    @classmethod
    def learning_rates(cls, data: PreparedFolder) -> tuple[float, ...]:
        """At the WIDTHS."""
        return 5e-4, 5e-5, 3e-5

    @classmethod
    def fine_tuning_lr(cls, data: PreparedFolder, width: int) -> float:
        lr = np.exp(np.interp(np.log(width), np.log(WIDTHS), np.log(cls.learning_rates(data))))
        return float(f"{lr:.2g}")

    def examples(self, data: PreparedFolder, split: Split, seed: int) -> Examples:
        return self.examples_type(split, self.stage, type(self.model.head))

    def evaluation(self, **fields: Any) -> Evaluation:
        """A task that has more to show than its scores gives a subclass, with the same fields."""
        return Evaluation(**fields)

    def as_baseline(self, model: Model) -> Task:
        """Lengths and windows stay its own."""
        keys = *self.stage.columns, "header", "label_separator"
        shared = {key: value for key, value in self.model.settings.items() if key in keys}
        singles = [s["text_pair"] is None for s in (shared, model.settings) if "text_pair" in s]
        if any(singles) and not all(singles):
            raise InputError("Of the model and baseline=, one reads pairs and one single texts.")
        return type(self)(replace(model, settings=model.settings | shared))

    def evaluate_split(self, data: PreparedFolder, split: Split) -> Evaluation:
        name = validation_name(data)
        self.stage().check_labels(data.info, self.model.info, str(data.path))
        return self._evaluate(name, self.stage.stored_records(split, np.arange(len(split))))

    def evaluate_files(self, reading: dict[str, Any], **scoring: Any) -> Evaluation:
        """Every labelled record of a file is scored, however blank or long."""
        stage = self.stage(**self.stage_settings(reading))
        stage.check_inputs()
        name = stage.input or ""
        account = Account()
        if not (records := list(track(stage.to_score(name, self.model.info, account), "Reading"))):
            raise InputError(f"{name} is empty, or has no label to score.")
        account.warn_of_dropped(name)
        return self._evaluate(name, records)

    def _evaluate(self, name: str, records: list[Any]) -> Evaluation:
        starts = range(_SCORED_AT_ONCE, len(records), _SCORED_AT_ONCE)
        batches = track(np.split(np.arange(len(records)), starts), "Scoring")
        results = self.score(lambda rows: [records[row] for row in rows], batches, final=True)
        scores = self.metrics(results)
        return self.evaluation(
            name=name, scores=scores, results=results, records=records, model=self.model
        )

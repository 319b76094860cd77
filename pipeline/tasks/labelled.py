"""What the downstream tasks share: a recipe for fine-tuning, and scoring text as it was written."""

import math
from itertools import islice
from typing import Any, ClassVar

import numpy as np

from heedful.pipeline.networks.heads.base import Head
from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.ops.encoder_input import EncoderInput
from heedful.pipeline.ops.filler import Filler
from heedful.pipeline.ops.packed import Ints, Packed
from heedful.pipeline.tasks.base import Examples, Scores, Suggestion, Task, power_of_two
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account
from heedful.preprocessing.stages.labelled import LabelledStage
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.split import Split
from heedful.preprocessing.utils.progress import track

RECORDS_IN_A_STEP = 32
FEWEST_STEPS = 250  # a new head needs about so many, however small the data
WIDTHS = (128, 768, 1_024)  # of BERT-Tiny, BERT-base and BERT-large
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
    learning_rates: ClassVar[tuple[float, ...]] = (
        5e-4,
        5e-5,
        3e-5,
    )  # for fine-tuning, at those WIDTHS

    @classmethod
    def suggest(
        cls,
        data: PreparedFolder,
        architecture: Architecture,
        pretrained: bool,
        epochs: float | None,
    ) -> Suggestion:
        tokens = int(data.train.lengths.sum(dtype=np.int64))
        in_a_step = min(RECORDS_IN_A_STEP * tokens / len(data.train), tokens / 16)
        batch_tokens = power_of_two(in_a_step, 128, 4_096)
        width = architecture.config.width
        return Suggestion(
            batch_tokens=batch_tokens,
            epochs=np.clip(math.ceil(FEWEST_STEPS * batch_tokens / tokens), 3, 20).item(),
            dropout=0.1,
            lr=cls.fine_tuning_lr(width) if pretrained else 1e-3 * min(1, 128 / width),
            weight_decay=0.01,
        )

    @classmethod
    def fine_tuning_lr(cls, width: int) -> float:
        lr = np.exp(np.interp(np.log(width), np.log(WIDTHS), np.log(cls.learning_rates)))
        return float(f"{lr:.2g}")

    def examples(self, data: PreparedFolder, split: Split, seed: int) -> Examples:
        return self.examples_type(split, self.stage, type(self.model.head))

    def score_split(self, data: PreparedFolder, split: Split) -> Scores:
        self.stage().check_labels(data.info, self.model.info, str(data.path))
        return super().score_split(data, split)

    def score_files(self, reading: dict[str, Any], **scoring: Any) -> Scores:
        """Every labelled record of a file is scored, however blank or long."""
        stage, results = self.stage(**self.stage_settings(reading)), []
        stage.check_inputs()
        account = Account()
        records = iter(
            track(stage.to_score(stage.input or "", self.model.info, account), "Scoring")
        )
        while chunk := list(islice(records, _SCORED_AT_ONCE)):
            results += self.eval_step(chunk, final=True)
        if not results:
            raise InputError(f"{stage.input} is empty, or has no label to score.")
        account.warn_of_dropped(stage.input or "")
        return self.metrics(results)

"""What the downstream tasks share: a recipe for fine-tuning, and scoring text as it was written."""

import math
from itertools import islice
from typing import Any, ClassVar

import numpy as np

from heedful.pipeline.inference.bert_head import Inputs
from heedful.pipeline.networks.packed import Ints, Packed, as_indices
from heedful.pipeline.tasks.base import Examples, Suggestion, power_of_two
from heedful.pipeline.tasks.bert import BertTask
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.stages.labelled import LabelledStage
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.split import Split
from heedful.preprocessing.utils.progress import track

RECORDS_IN_A_STEP = 32
FEWEST_STEPS = 250  # a new head needs about so many, however small the data
WIDTHS = (128, 768, 1_024)  # of BERT-Tiny, BERT-base and BERT-large
_SCORED_AT_ONCE = 512


class LabelledExamples(Examples):
    def __init__(self, split: Split, stage: type[LabelledStage]) -> None:
        super().__init__(split)
        self.stage = stage

    def inputs(self, indices: Ints) -> Inputs:
        packed = Packed.from_flat(*self.split.ragged("tokens", indices))
        return Inputs(packed, as_indices(self.split.ragged("segment_ids", indices)[0]))

    def to_judge(self, indices: Ints) -> list[Any]:
        return self.stage.stored(self.split, indices)


class LabelledTask(BertTask):
    """`judge` takes a list of the stage's records, from a validation split or from a file."""

    stage: ClassVar[type[LabelledStage]]
    rates: ClassVar[tuple[float, ...]] = (5e-4, 5e-5, 3e-5)  # for fine-tuning, at those WIDTHS

    @classmethod
    def suggest(
        cls, data: PreparedFolder, architecture: dict[str, Any], tuning: bool, passes: float | None
    ) -> Suggestion:
        tokens = int(data.train.lengths.sum(dtype=np.int64))
        in_a_step = min(RECORDS_IN_A_STEP * tokens / len(data.train), tokens / 16)
        batch_tokens = power_of_two(in_a_step, 128, 4_096)
        width = architecture["width"]
        tuning_rate = np.exp(np.interp(np.log(width), np.log(WIDTHS), np.log(cls.rates)))
        return Suggestion(
            batch_tokens=batch_tokens,
            epochs=np.clip(math.ceil(FEWEST_STEPS * batch_tokens / tokens), 3, 20).item(),
            dropout=0.1,
            lr=float(f"{tuning_rate:.2g}") if tuning else 1e-3 * min(1, 128 / width),
            weight_decay=0.01,
        )

    def score_split(self, data: PreparedFolder, split: Split) -> dict[str, Any]:
        self.stage().check_labels(data.info, self.model.info, str(data.path))
        return super().score_split(data, split)

    def evaluate(self, data: PreparedFolder | None, **options: Any) -> dict[str, Any]:
        """Every record of a file is scored, however blank or long."""
        if data is not None:
            return self.score_validation(data, options)
        stage, judged = self.stage(**self.stage_settings(options)), []
        stage.check_inputs()
        records = iter(track(stage.to_score(stage.input or "", self.model.info), "Scoring"))
        while chunk := list(islice(records, _SCORED_AT_ONCE)):
            judged += self.judge(chunk, final=True)
        if not judged:
            raise InputError(f"{stage.input} is empty: it holds nothing to score.")
        return self.metrics(judged)

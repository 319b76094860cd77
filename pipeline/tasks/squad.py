"""Finding the first and the last token of an answer."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from heedful.pipeline.inference.answer_scores import answer_scores
from heedful.pipeline.inference.answerer import Answerer
from heedful.pipeline.inference.bert_head import Inputs
from heedful.pipeline.interchange.model import Model
from heedful.pipeline.networks.packed import Ints
from heedful.pipeline.tasks.base import Examples
from heedful.pipeline.tasks.labelled import LabelledExamples, LabelledTask
from heedful.preprocessing.readers.queries import Query
from heedful.preprocessing.stages.squad import Answered, SquadStage
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.split import Split


class Windows(NamedTuple):
    inputs: Inputs
    answers: Tensor  # (B, 2) positions of the first and the last token


class SquadExamples(LabelledExamples):
    def to_train(self, indices: Ints, pass_index: int) -> Windows:
        ends = [self.split.values(f"answer_{end}", indices) for end in ("first", "last")]
        return Windows(self.inputs(indices), torch.tensor(list(zip(*ends, strict=True))))


class SquadTask(LabelledTask):
    stage = SquadStage
    monitor = "f1"

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.answerer = Answerer(model)

    @classmethod
    def architecture(cls, data: PreparedFolder, preset: dict[str, Any]) -> dict[str, Any]:
        return {"network": "bert_spans", **cls.encoder(data, preset, pairs=True)}

    def examples(self, data: PreparedFolder, split: Split, seed: int) -> Examples:
        return SquadExamples(split, self.stage)

    def losses(self, batch: Windows) -> tuple[Tensor, Tensor]:
        of_answers = self.network(*batch.inputs).gather(1, batch.answers[:, None])  # (B, 1, 2)
        loss = -of_answers.sum()[None] / 2
        return loss, loss

    def judge(self, batch: list[Answered], final: bool) -> list[tuple[float, float]]:
        found = self.answerer.predict([Query([each.question, each.context]) for each in batch])
        return [
            answer_scores(prediction["answer"], record.answers, record.context)
            for prediction, record in zip(found, batch, strict=True)
        ]

    def metrics(self, judged: list[tuple[float, float]]) -> dict[str, Any]:
        exact_match, f1 = (100 * np.mean(judged, 0)).tolist()
        return {"exact_match": exact_match, "f1": f1}

"""Finding the first and the last token of an answer."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from heedful.pipeline.inference.answer_scores import answer_scores
from heedful.pipeline.inference.predictors.squad import Answerer
from heedful.pipeline.networks.heads.base import HeadConfig
from heedful.pipeline.networks.heads.spans import SpanHead
from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.ops.encoder_input import EncoderInput
from heedful.pipeline.ops.filler import NO_FILLER, SEQUENCES, Filler
from heedful.pipeline.ops.packed import Ints
from heedful.pipeline.tasks.base import Scores
from heedful.pipeline.tasks.bert import with_head
from heedful.pipeline.tasks.labelled import LabelledExamples, LabelledTask
from heedful.preprocessing.readers.queries import Query
from heedful.preprocessing.stages.squad import Answered, SquadStage
from heedful.preprocessing.storage.prepared import PreparedFolder


class Windows(NamedTuple):
    inputs: EncoderInput
    answers: Tensor  # (B, 2) positions of the first and the last token


class SquadExamples(LabelledExamples):
    def train_batch(self, indices: Ints, epoch: int, filler: Filler = NO_FILLER) -> Windows:
        ends = [self.split.values(f"answer_{end}", indices) for end in ("first", "last")]
        return Windows(
            self.inputs(indices, filler),
            filler.labels(torch.tensor(list(zip(*ends, strict=True))), SEQUENCES),
        )


class SquadTask(LabelledTask):
    stage = SquadStage
    examples_type = SquadExamples
    monitor = "f1"

    @classmethod
    def architecture(cls, data: PreparedFolder, base: Architecture) -> Architecture:
        return with_head(base, data, SpanHead, HeadConfig(), pairs=True)

    def losses(self, batch: Windows) -> tuple[Tensor, Tensor]:
        log_probabilities = self.network(batch.inputs)  # (B, S, 2)
        loss = nn.functional.nll_loss(log_probabilities, batch.answers, reduction="sum")[None] / 2
        return loss, loss

    def eval_step(self, batch: list[Answered], final: bool) -> list[tuple[float, float]]:
        found = Answerer(self.model).predict(
            [Query([each.question, each.context]) for each in batch]
        )
        return [
            answer_scores(prediction["answer"], record.answers, record.context)
            for prediction, record in zip(found, batch, strict=True)
        ]

    def metrics(self, results: list[tuple[float, float]]) -> Scores:
        exact_match, f1 = (100 * np.mean(results, 0)).tolist()
        return {"exact_match": exact_match, "f1": f1}

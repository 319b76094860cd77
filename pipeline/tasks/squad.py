"""Finding the first and the last token of an answer."""

import logging
from typing import Any, NamedTuple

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
from heedful.preprocessing.stages.squad import Answered, SquadStage, unanswerable_setting
from heedful.preprocessing.storage.prepared import PreparedFolder

log = logging.getLogger(__name__)

_KEYS = ("exact_match", "f1")


class Scored(NamedTuple):
    """Exact match and F1 by each version's rules. The whole set decides which apply."""

    version_1: tuple[float, float]
    version_2: tuple[float, float]
    has_answer: bool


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

    def eval_step(self, batch: list[Answered], final: bool) -> list[Scored]:
        found = Answerer(self.model).predict(
            [Query([each.question, each.context]) for each in batch]
        )
        results = []
        for prediction, record in zip(found, batch, strict=True):
            given = prediction["answer"], record.answers, record.context
            scores = answer_scores(*given), answer_scores(*given, version_2=True)
            results.append(Scored(*scores, bool(record.answers)))
        return results

    def metrics(self, results: list[Scored]) -> Scores:
        first, second, has_answer = map(np.array, zip(*results, strict=True))
        percent = 100 * (first if has_answer.all() and not self.model.abstains else second)
        scores = dict(zip(_KEYS, percent.mean(0).tolist(), strict=True))
        if not has_answer.all():
            if has_answer.any():
                means = zip(_KEYS, percent[has_answer].mean(0).tolist(), strict=True)
                scores |= {f"answerable_{key}": mean for key, mean in means}
            scores["unanswerable_accuracy"] = float(percent[~has_answer, 0].mean())
        return scores

    def evaluate(self, data: PreparedFolder | None, options: dict[str, Any]) -> Scores:
        options = dict(options)
        asked = unanswerable_setting(options.pop("unanswerable", None))
        self.model.set_unanswerable(asked)
        if self.model.abstains is None:  # the data has to tell
            stage = SquadStage(format=options.get("format"), encoding=options.get("encoding"))
            marks = "input" in options and stage.marks_unanswerable(options["input"])
            self.model.set_unanswerable(marks or (data is not None and "unanswerable" in data.info))
        scores = super().evaluate(data, options)
        if "unanswerable_accuracy" in scores and not self.model.abstains and asked is None:
            log.warning(
                f"Some questions have no answer, and {self.model.origin} always gives one. If it "
                "was trained on such questions, add unanswerable=true."
            )
        return scores

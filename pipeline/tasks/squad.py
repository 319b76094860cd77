"""Finding the first and the last token of an answer."""

import logging
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from heedful.pipeline.inference.predictors.squad import Answerer
from heedful.pipeline.inference.scoring.answer_scores import answer_scores
from heedful.pipeline.networks.heads.base import HeadConfig
from heedful.pipeline.networks.heads.spans import SpanHead
from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.ops.encoder_input import EncoderInput
from heedful.pipeline.ops.filler import NO_FILLER, SEQUENCES, Filler
from heedful.pipeline.ops.packed import Ints
from heedful.pipeline.reports.answers import AnswerEvaluation, mean_scores
from heedful.pipeline.reports.evaluation import Evaluation
from heedful.pipeline.tasks.base import Scores
from heedful.pipeline.tasks.bert import with_head
from heedful.pipeline.tasks.labelled import LabelledExamples, LabelledTask
from heedful.preprocessing.readers.queries import Query
from heedful.preprocessing.stages.squad import Answered, SquadStage, unanswerable_setting
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.utils.arrays import Array

log = logging.getLogger(__name__)

_THRESHOLDS = sorted((quarters / 4 for quarters in range(-60, 61)), key=abs)  # 0 wins a tie


class ScoredAnswer(NamedTuple):
    """Exact match and F1 by each version's rules. The whole set decides which apply."""

    version_1: tuple[float, float]
    version_2: tuple[float, float]
    abstaining: tuple[float, float]  # with no answer in place of the best span
    log_odds: float
    has_answer: bool
    span: tuple[int, int] = (0, 0)  # the best, in characters
    probability: float = 0.0  # of that span
    of_none: float = 0.0  # and that of no answer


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

    def eval_step(self, batch: list[Answered], final: bool) -> list[ScoredAnswer]:
        queries = [Query([each.question, each.context]) for each in batch]
        results = []
        for found, record in zip(Answerer(self.model).candidates(queries), batch, strict=True):
            scores = partial(answer_scores, references=record.answers, context=record.context)
            answer = found.span["answer"]
            ways = scores(answer), scores(answer, version_2=True), scores("", version_2=True)
            shown = (found.span["start"], found.span["end"]), found.span["score"], found.none
            results.append(ScoredAnswer(*ways, found.log_odds, bool(record.answers), *shown))
        return results

    def calibrate(self, results: list[ScoredAnswer]) -> None:
        _, answering, abstaining, log_odds, has_answer = _columns(results)
        if self.model.abstains and has_answer.any() and not has_answer.all():
            gains = (answering - abstaining)[:, 1]
            threshold = max(_THRESHOLDS, key=lambda each: gains[log_odds >= each].sum())
            self.model.settings = self.model.settings | {"threshold": threshold}

    def metrics(self, results: list[ScoredAnswer]) -> Scores:
        percent, _, has_answer = self._outcomes(results)
        return mean_scores(percent, has_answer)

    def evaluation(self, **fields: Any) -> AnswerEvaluation:
        percent, answered, _ = self._outcomes(fields["results"])
        return AnswerEvaluation(**fields, percent=percent, answered=answered)

    def evaluate(self, data: PreparedFolder | None, options: dict[str, Any]) -> Evaluation:
        options = dict(options)
        asked = unanswerable_setting(options.pop("unanswerable", None))
        self.model.set_unanswerable(asked)
        if Answerer(self.model).model.abstains is None:  # it shows nothing, so the data has to tell
            stage = SquadStage(format=options.get("format"), encoding=options.get("encoding"))
            marks = "input" in options and stage.marks_unanswerable(options["input"])
            self.model.set_unanswerable(marks or (data is not None and "unanswerable" in data.info))
        done = super().evaluate(data, options)
        if "unanswerable_accuracy" in done.scores and not self.model.abstains and asked is None:
            log.warning(
                f"Some questions have no answer, and {self.model.origin} always gives one. If it "
                "was trained on such questions, add unanswerable=true."
            )
        return done

    def _outcomes(self, results: list[ScoredAnswer]) -> tuple[Array, Array, Array]:
        """Each question's (N, 2) scores, whether it gets an answer, and whether it has one."""
        first, second, abstaining, log_odds, has_answer = _columns(results)
        answered = log_odds >= Answerer(self.model).threshold
        second = np.where(answered[:, None], second, abstaining)
        is_version_1 = has_answer.all() and not self.model.abstains
        return 100 * (first if is_version_1 else second), answered, has_answer


def _columns(results: list[ScoredAnswer]) -> list[Array]:
    """Those that decide the scores."""
    return list(map(np.array, zip(*(result[:5] for result in results), strict=True)))

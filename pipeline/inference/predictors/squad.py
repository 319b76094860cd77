"""The span of a context that answers a question, if one does."""

import math
from collections.abc import Iterator, Sequence
from functools import cache, partial
from statistics import median
from typing import Any, NamedTuple

import torch
from torch import Tensor

from heedful.pipeline.inference.predictors.base import TOP, Prediction, TaskPredictor
from heedful.pipeline.model import Model, inferring
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.queries import Query, QuerySource, questions_in, read_asked
from heedful.preprocessing.tokenization.offsets import Pieces, pieces_of, trimmed
from heedful.preprocessing.tokenization.windows import ANSWER_TOKENS, ContextWindow, ContextWindows

_PROBES = {
    "When does the river freeze?": "The river freezes in January, and thaws in March.",
    "What is bread made of?": "Bread is made of flour, water and salt.",
    "Where did the cat sleep?": "The cat slept on the roof all afternoon.",
}
# Without its context, a question gets log odds of about 0 or more from a model of SQuAD 1.1, and
# of -10 or less from one of SQuAD 2.0.
_DECLINING = -4


class Candidate(NamedTuple):
    span: Prediction  # the likeliest
    log_odds: float  # of that against [CLS], which stands for no answer
    none: float  # the probability of [CLS]


class Answerer(TaskPredictor):
    task = "squad"
    pairs = True

    def __init__(self, model: Model, *, top: int = TOP) -> None:
        super().__init__(model, top=top)
        if model.abstains is None:
            if "declines" not in model.info:
                model.info["declines"] = self._declines()
            model.set_unanswerable(model.info["declines"] or None)

    def _declines(self) -> bool:
        """An imported model does not state whether it learnt to give no answer, but it shows."""
        contexts = list(_PROBES.values())
        pairs = [*_PROBES.items(), *zip(_PROBES, contexts[1:] + contexts[:1], strict=True)]
        odds = [each.log_odds for each in self.candidates([Query(list(pair)) for pair in pairs])]
        return median(odds[: len(_PROBES)]) > 0 and median(odds[len(_PROBES) :]) < _DECLINING

    def read(self, source: QuerySource) -> Iterator[Query]:
        if self.model.abstains is None and any(q.marked for q in questions_in(source) or ()):
            self.model.set_unanswerable(True)
        return read_asked(source)

    def query_of(self, record: Any) -> Query:
        return Query([record.question, record.context], id=record.id)

    def encode(self, queries: Sequence[Query]) -> list[list[int]]:
        return [windows[0].ids for _, windows in self._windows(queries)]

    @property
    def threshold(self) -> float:
        """The log odds against [CLS] that a span must reach."""
        return float(self.model.settings.get("threshold", 0)) if self.model.abstains else -math.inf

    def predict(self, queries: Sequence[Query]) -> list[Prediction]:
        threshold, empty = self.threshold, {"answer": "", "start": 0, "end": 0}
        return [
            span if odds >= threshold else span | empty | {"score": none}
            for span, odds, none in self.candidates(queries)
        ]

    @inferring
    def candidates(self, queries: Sequence[Query]) -> list[Candidate]:
        max_answer: int = self.model.settings.get("max_answer", ANSWER_TOKENS)
        split = list(self._windows(queries))
        flat = [(n, window) for n, (_, windows) in enumerate(split) for window in windows]
        best = [(-math.inf, 0, 0)] * len(queries)  # log probability, and characters of the context
        nothing = [0.0] * len(queries)  # that of [CLS], in the window where it is lowest
        for chosen, inputs in self.batches([window.ids for _, window in flat]):
            log_probabilities = self.model.network(inputs).cpu()
            for (n, window), scores in zip(flat[chosen], log_probabilities, strict=True):
                if window.start == window.end:  # a context with no tokens
                    continue
                nothing[n] = min(nothing[n], float(scores[0].sum()))
                context = scores[window.start + window.shift : window.end + window.shift]
                score, first, last = best_span(context, max_answer)
                if score > best[n][0]:
                    spans = split[n][0].spans
                    start, end = spans[window.start + first][0], spans[window.start + last][1]
                    best[n] = score, *trimmed(queries[n].texts[1], start, end)
        found = []
        for query, (score, start, end), none in zip(queries, best, nothing, strict=True):
            span = {"id": query.id, "answer": query.texts[1][start:end]}
            where = {"start": start, "end": end, "score": math.exp(score)}
            found.append(Candidate(span | where, score - none, math.exp(none)))
        return found

    def _windows(self, queries: Sequence[Query]) -> Iterator[tuple[Pieces, list[ContextWindow]]]:
        split = cache(partial(pieces_of, self.vocabulary))  # many questions share a context
        windows_of = ContextWindows.of(self.model.settings, self.vocabulary.template)
        for query in queries:
            if len(query.texts) != 2:
                raise InputError(f"{query.where} must be a question and its context.")
            (question,) = self.vocabulary.encode(self.starts(query)[:1])
            context = split(query.texts[1])
            yield context, windows_of(self.vocabulary, question, context.ids)


def best_span(scores: Tensor, longest: int) -> tuple[float, int, int]:
    """The highest start + end of (S, 2) scores, with its first and last token."""
    longest = min(longest, len(scores))
    ends = torch.nn.functional.pad(scores[:, 1], (0, longest - 1), value=-torch.inf)
    sums = scores[:, :1] + ends.unfold(0, longest, 1)  # (S, longest): by first token and length
    first, further = divmod(int(sums.argmax()), longest)
    return float(sums[first, further]), first, first + further

"""Wrong answers, marked in their contexts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from heedful.pipeline.inference.scoring.answer_scores import answer_scores
from heedful.pipeline.reports.attention import EXAMPLES, encoder_attention
from heedful.pipeline.reports.classes import mistakes
from heedful.pipeline.reports.evaluation import Evaluation, Scores, Trivial
from heedful.preprocessing.reporting.blocks import (
    Example,
    Mark,
    Marked,
    Piece,
    Section,
    Table,
    clipped,
    plain,
    short,
    spread,
)
from heedful.preprocessing.utils.arrays import Array

_KEYS = ("exact_match", "f1")
_AROUND = 140  # characters of context on each side of an answer
_NO_ANSWER = "(no answer)"

Offsets = tuple[int, int]


def mean_scores(percent: Array, has_answer: Array) -> Scores:
    """From each question's (N, 2) exact match and F1."""
    scores = dict(zip(_KEYS, percent.mean(0).tolist(), strict=True))
    if not has_answer.all():
        if has_answer.any():
            means = zip(_KEYS, percent[has_answer].mean(0).tolist(), strict=True)
            scores |= {f"answerable_{key}": mean for key, mean in means}
        scores["unanswerable_accuracy"] = float(percent[~has_answer, 0].mean())
    return scores


@dataclass(frozen=True, kw_only=True)
class AnswerEvaluation(Evaluation):
    """A result has the likeliest `span` of its context, its `probability`, and that `of_none`."""

    percent: Array  # (N, 2) exact match and F1
    answered: Array  # (N,) bool

    @cached_property
    def _answerable(self) -> Array:
        return np.array([bool(record.answers) for record in self.records])

    def scores_of(self, rows: Array) -> Scores:
        return mean_scores(self.percent[rows], self._answerable[rows])

    def trivial(self) -> Trivial:
        if share := 100 * float(np.mean(~self._answerable)):
            scores = {"exact_match": share, "f1": share, "unanswerable_accuracy": 100.0}
            scores |= {"answerable_exact_match": 0.0, "answerable_f1": 0.0}
            return Trivial("never answers", scores, "f1")
        each = [
            answer_scores(" ".join(r.context[:40].split()[:3]), r.answers, r.context)
            for r in self.records
        ]
        scores = dict(zip(_KEYS, (100 * np.mean(each, 0)).tolist(), strict=True))
        return Trivial("gives the context's first three words", scores, "f1")

    def warnings(self) -> Iterator[str]:
        if not self.answered.any() and (count := self._answerable.sum()):
            yield f"The model never gives an answer, though {count:,} questions have one."

    def sections(self) -> Iterator[Section]:
        groups = {"With an answer": self._answerable, "With no answer": ~self._answerable}
        rows = []
        for name, chosen in groups.items():
            if count := int(chosen.sum()):
                means = self.percent[chosen].mean(0).tolist()
                rows.append([name, count, int(self.answered[chosen].sum()), *means])
        columns = "Questions", "Count", "Answered", "Exact match", "F1"
        yield Section("Questions", [Table(columns, rows)])
        wrong = np.flatnonzero(self.percent[:, 0] < 100).tolist()
        wrong.sort(key=lambda row: (self.percent[row, 1], -self._confidence(row)))
        yield mistakes(map(self._mistake, wrong), len(wrong), "the worst and most confident")
        examples = []
        for row in spread(len(self.records), EXAMPLES).tolist():  # from a little before the answer
            record, start = self.records[row], max(0, self.results[row].span[0] - _AROUND // 2)
            start = record.context.rfind(" ", max(0, start - 20), start) + 1 or start
            examples.append([record.question, record.context[start:]])
        yield encoder_attention(self.model, examples)

    def _confidence(self, row: int) -> float:
        result = self.results[row]
        return 100 * float(result.probability if self.answered[row] else result.of_none)

    def _mistake(self, row: int) -> Example:
        record = self.records[row]
        given: Offsets = self.results[row].span if self.answered[row] else (0, 0)
        answer = record.context[slice(*given)]
        wanted = _nearest(record.context, record.answers, given[0])
        expected = " | ".join(dict.fromkeys(record.answers))
        fields = {
            "Question": plain(record.question),
            "Context": _marked(record.context, wanted, given),
            "Expected": [Piece(clipped(expected) or _NO_ANSWER, "missed")],
            "Predicted": [Piece(clipped(answer) or _NO_ANSWER, "wrong")],
        }
        kind = "partly right" if self.percent[row, 1] else "wrong answer"
        if not (answer and expected):
            kind = "answered, and has no answer" if answer else "not answered"
        figures = {"F1": self.percent[row, 1], "confidence": self._confidence(row)}
        return Example(f"Question {short(record.id or str(row + 1))}", fields, figures, [kind])


def _nearest(context: str, answers: list[str], start: int) -> Offsets:
    """Scoring keeps an answer's text, and not its place."""
    found = [m.span() for answer in answers for m in re.finditer(re.escape(answer), context)]

    def distance(span: Offsets) -> tuple[bool, int]:
        around = context[max(0, span[0] - 1) : span[0]] + context[span[1] : span[1] + 1]
        return any(map(str.isalnum, around)), abs(span[0] - start)  # whole words come first

    return min(found, key=distance, default=(0, 0))


def _marked(context: str, wanted: Offsets, given: Offsets) -> Marked:
    """Long stretches outside the two answers lose their middle."""
    marks: dict[tuple[bool, ...], Mark] = {
        (False, False): "",
        (True, False): "missed",
        (False, True): "wrong",
        (True, True): "right",
    }
    pieces = []
    for start, end in pairwise(sorted({0, len(context), *wanted, *given})):
        text, mark = context[start:end], marks[tuple(a <= start < b for a, b in (wanted, given))]
        if len(text) > 2 * _AROUND:
            head = text[:_AROUND] if start > 0 else ""
            tail = text[-_AROUND:] if end < len(context) else ""
            text = f"{head} … {tail}"
        pieces.append(Piece(text, mark))
    return pieces

"""Wrong answers, marked in their contexts."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from heedful.pipeline.inference.scoring.answer_scores import answer_scores
from heedful.pipeline.reports.attention import EXAMPLES, encoder_attention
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
    spread,
)
from heedful.preprocessing.stages.squad import Answered
from heedful.preprocessing.utils.arrays import Array
from heedful.preprocessing.utils.text import short

_KEYS = ("exact_match", "f1")
_AROUND = 140  # characters of context on each side of an answer
_FOLDED = 3_000  # the most characters that a fold holds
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
        kinds = {row: [self._kind(row)] for row in wrong}
        order = (
            "The worst and most confident come first. An expected answer that occurs several "
            "times is marked only if its place is known."
        )
        yield self.listed(kinds, self._mistake, order)
        examples = {}
        for row in spread(len(self.records), EXAMPLES).tolist():  # from a little before the answer
            record, start = self.records[row], max(0, self.results[row].span[0] - _AROUND // 2)
            start = record.context.rfind(" ", max(0, start - 20), start) + 1 or start
            examples[self._where(row)] = [record.question, record.context[start:]]
        yield encoder_attention(self.model, examples)

    def _confidence(self, row: int) -> float:
        result = self.results[row]
        return 100 * float(result.probability if self.answered[row] else result.of_none)

    def _where(self, row: int) -> str:
        return f"Question {short(self.records[row].id or str(row + 1))}"

    def _kind(self, row: int) -> str:
        if not self.answered[row]:
            return "not answered"
        if not self._answerable[row]:
            return "answered, and has no answer"
        return "partly right" if self.percent[row, 1] else "wrong answer"

    def _mistake(self, row: int) -> Example:
        record = self.records[row]
        given: Offsets = self.results[row].span if self.answered[row] else (0, 0)
        answer = record.context[slice(*given)]
        expected = " | ".join(dict.fromkeys(record.answers))
        fields = {
            "Question": plain(record.question),
            "Context": _marked(record.context, _expected(record), given),
            "Expected": [Piece(clipped(expected) or _NO_ANSWER, "missed")],
            "Predicted": [Piece(clipped(answer) or _NO_ANSWER, "wrong")],
        }
        figures = {"F1": self.percent[row, 1], "confidence": self._confidence(row)}
        return Example(self._where(row), fields, figures)


def _expected(record: Answered) -> Offsets:
    """Where the answer of most annotators is: at the file's offset, or else at its only place."""
    for answer, _ in Counter(filter(None, record.answers)).most_common(1):
        if record.start > 0 and record.context.startswith(answer, record.start):
            return record.start, record.start + len(answer)
        for pattern in rf"(?<!\w){re.escape(answer)}(?!\w)", re.escape(answer):
            if len(found := list(re.finditer(pattern, record.context))) == 1:
                return found[0].span()
    return 0, 0


def _marked(context: str, wanted: Offsets, given: Offsets) -> Marked:
    """Long stretches outside the two answers have their middle folded away."""
    marks: dict[tuple[bool, ...], Mark] = {
        (False, False): "",
        (True, False): "missed",
        (False, True): "wrong",
        (True, True): "right",
    }
    pieces = []
    for start, end in pairwise(sorted({0, len(context), *wanted, *given})):
        text, mark = context[start:end], marks[tuple(a <= start < b for a, b in (wanted, given))]
        if len(text) <= 3 * _AROUND:
            pieces.append(Piece(text, mark))
            continue
        head = _word_edge(text, _AROUND) if start > 0 else 0
        tail = _word_edge(text, len(text) - _AROUND) if end < len(context) else len(text)
        middle = Piece(clipped(text[head:tail], _FOLDED), "folded")
        pieces += [Piece(text[:head], mark), middle, Piece(text[tail:], mark)]
    return pieces


def _word_edge(text: str, at: int) -> int:
    """Some scripts have no spaces."""
    return max(at, text.find(" ", at, at + _AROUND // 4))

"""Questions whose answer is a span of a context, as in SQuAD v1.1."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import ClassVar, NamedTuple

import pyarrow as pa

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_LENGTH
from heedful.preprocessing.readers.account import Account
from heedful.preprocessing.readers.files import place
from heedful.preprocessing.readers.squad import Question, read_questions
from heedful.preprocessing.stages.labelled import Encoded, Info, LabelledStage
from heedful.preprocessing.storage.draft import Draft
from heedful.preprocessing.tokenization.offsets import pieces_of
from heedful.preprocessing.tokenization.template import BERT_SPECIALS
from heedful.preprocessing.tokenization.vocabulary import Vocabulary
from heedful.preprocessing.tokenization.windows import ANSWER_TOKENS, WINDOW_TOKENS, ContextWindows
from heedful.preprocessing.utils.text import printable


class Answered(NamedTuple):
    id: str
    question: str
    context: str
    answers: list[str]  # training takes the first, and scoring the one that fits best
    start: int = 0  # of the first, in characters


@dataclass(kw_only=True)
class SquadStage(LabelledStage):
    task: ClassVar[str] = "squad"
    record_type: ClassVar[type] = Answered
    valid_schema: ClassVar[pa.Schema] = pa.schema(
        [
            *((name, pa.string()) for name in ("id", "question", "context")),
            ("answers", pa.list_(pa.string())),
        ]
    )

    max_length: int = WINDOW_TOKENS
    max_question: int | None = None
    stride: int | None = None
    max_answer: int = ANSWER_TOKENS  # the longest that the model will give

    def check(self) -> None:
        super().check()
        self.check_range("max_question", 1, MAX_LENGTH)
        self.check_range("stride", 1, MAX_LENGTH)
        self.check_range("max_answer", 1, MAX_LENGTH)
        ContextWindows.of(vars(self), BERT_SPECIALS.template)

    def to_train_on(self, draft: Draft) -> Iterator[Answered]:
        for question in self._read(self.input or "", draft):
            texts = [answer.text for answer in question.answers if answer.text.strip()]
            if not texts or not question.question:
                reason = "blank" if texts else "no_answer"
                draft.drop(reason, question.file, question.line, id=question.id)
                continue
            yield Answered(*question[:3], texts, _answer_start(question, draft))

    def to_score(self, pattern: str, info: Info, account: Account) -> Iterator[Answered]:
        for question in self._read(pattern, account):
            if question.unanswerable:
                raise InputError(
                    f"{place(question.file, question.line)}: question {printable(question.id)} has "
                    "no answer, so it cannot be scored. Unanswerable questions, as in SQuAD 2.0, "
                    "are not supported."
                )
            if question.answers:
                yield Answered(*question[:3], [answer.text for answer in question.answers])
            else:
                account.drop("no_answer", question.file, question.line, id=question.id)

    def texts(self, record: Answered) -> list[str]:
        return [record.context, record.question]

    def target_fields(self, info: Info) -> list[pa.Field]:
        """Positions in `tokens`. A window without the whole answer points at [CLS]."""
        return [("id", pa.string()), ("answer_first", pa.int32()), ("answer_last", pa.int32())]

    def encode(self, vocabulary: Vocabulary, info: Info, records: list[Answered]) -> Encoded:
        windows_of, encoded = ContextWindows.of(vars(self), vocabulary.template), Encoded()
        split = lru_cache(1)(partial(pieces_of, vocabulary))  # a context's questions are adjacent
        questions = vocabulary.encode([record.question for record in records])
        for record, question in zip(records, questions, strict=True):
            ids, spans, _ = split(record.context)
            end = record.start + len(record.answers[0])
            first = bisect_right(spans, record.start, key=lambda span: span[1])
            last = bisect_left(spans, end, key=lambda span: span[0]) - 1
            found = False
            for window in windows_of(vocabulary, question, ids):
                inside = window.start <= first <= last < window.end
                targets = (first + window.shift, last + window.shift) if inside else (0, 0)
                encoded.add(window.ids, record.id, *targets)
                found |= inside
            encoded.changed["questions_cut"] += len(question) > windows_of.max_question
            encoded.changed["answers_that_fit_no_window"] += not found
            encoded.changed["answers_longer_than_max_answer"] += last - first >= self.max_answer
        return encoded

    def _read(self, pattern: str, account: Account) -> Iterator[Question]:
        return read_questions(pattern, format=self.format, encoding=self.encoding, account=account)


def _answer_start(question: Question, draft: Draft) -> int:
    text, stated = next(answer for answer in question.answers if answer.text.strip())
    context = question.context
    if stated is not None and stated >= 0 and context.startswith(text, stated):
        return stated
    first = context.find(text)
    again = context.find(text, first + 1) >= 0
    if first < 0 or (again and stated is not None):
        cause = "does not occur in the context"
        if first >= 0:
            cause = f"is not at answer_start {stated:,}, and occurs more than once in the context"
        raise InputError(
            f"{place(question.file, question.line)}: the answer {text[:60]!r} of question "
            f"{printable(question.id)} {cause}. An answer is an exact part of the context, and "
            "answer_start counts characters from 0."
        )
    draft.changed["answer_starts_repaired"] += stated is not None
    draft.changed["answers_taken_at_their_first_occurrence"] += again
    return first

"""Questions whose answer is a span of a context, or that have none, as in SQuAD."""

import logging
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import ClassVar, NamedTuple

import pyarrow as pa

from heedful.preprocessing.cleaning.offsets import from_utf16
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_LENGTH
from heedful.preprocessing.readers.account import Account
from heedful.preprocessing.readers.files import place
from heedful.preprocessing.readers.queries import QuerySource, read_asked
from heedful.preprocessing.readers.squad import Question, read_questions
from heedful.preprocessing.stages.base import later_setting
from heedful.preprocessing.stages.labelled import Encoded, Info, LabelledStage
from heedful.preprocessing.storage.draft import Draft
from heedful.preprocessing.tokenization.offsets import pieces_of
from heedful.preprocessing.tokenization.template import BERT_SPECIALS
from heedful.preprocessing.tokenization.vocabulary import Vocabulary
from heedful.preprocessing.tokenization.windows import ANSWER_TOKENS, WINDOW_TOKENS, ContextWindows
from heedful.preprocessing.utils.text import printable

log = logging.getLogger(__name__)

_WITH_UNANSWERABLE = {"unanswerable": True, "format_version": 2}  # which enters the fingerprint


class Answered(NamedTuple):
    id: str
    question: str
    context: str
    answers: list[str]  # training takes the first, and scoring the one that fits best; maybe none
    start: int = 0  # in characters: of the first, or in a file to score of the commonest
    file: str = ""
    line: int = 0


def unanswerable_setting(value: str | bool | None) -> bool | None:
    """What `unanswerable=` says. None is auto."""
    choices = {"auto": None, "true": True, "false": False}
    if (choice := "auto" if value is None else str(value).lower()) not in choices:
        raise InputError(f"unanswerable={value} is unknown. Choose from: {', '.join(choices)}.")
    return choices[choice]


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
    unanswerable: str = later_setting("auto")

    def check(self) -> None:
        super().check()
        asked = unanswerable_setting(self.unanswerable)
        self.unanswerable = "auto" if asked is None else str(asked).lower()
        self.check_range("max_question", 1, MAX_LENGTH)
        self.check_range("stride", 1, MAX_LENGTH)
        self.check_range("max_answer", 1, MAX_LENGTH)
        ContextWindows.of(vars(self), BERT_SPECIALS.template)

    def to_train_on(self, draft: Draft) -> Iterator[Answered]:
        pattern, asked = self.input or "", unanswerable_setting(self.unanswerable)
        abstains = cache(lambda: self.marks_unanswerable(pattern) if asked is None else asked)
        unanswerable = 0
        for question in self._read(pattern, draft):
            texts = [answer.text for answer in question.answers if answer.text.strip()]
            has_none = (question.unanswerable or question.has_empty_cell) and abstains()
            if not (texts or has_none) or not question.question:
                reason = "blank" if texts or has_none else "no_answer"
                draft.drop(reason, question.file, question.line, id=question.id)
                continue
            unanswerable += has_none
            start = 0 if has_none else _answer_start(question, draft)
            yield Answered(*question[:3], texts, start, question.file, question.line)
        self.unanswerable = str(unanswerable > 0).lower()
        if unanswerable:
            draft.info |= _WITH_UNANSWERABLE
            draft.notes.append(f"Questions with no answer in the input: {unanswerable:,}")
        elif asked:
            raise InputError(
                f"unanswerable=true needs questions with no answer, and {pattern} has none. Mark "
                "them with is_impossible, or give them an empty list or cell as their answers."
            )
        elif asked is None and draft.dropped["no_answer"]:
            draft.notes.append("To learn that a question has no answer, add unanswerable=true.")

    def to_score(self, pattern: str, info: Info, account: Account) -> Iterator[Answered]:
        abstains, unanswerable = unanswerable_setting(self.unanswerable), 0
        for question in self._read(pattern, account):
            if question.answers or question.unanswerable or (question.has_empty_cell and abstains):
                unanswerable += not question.answers
                texts = [answer.text for answer in question.answers]
                start = _commonest_start(question)
                yield Answered(*question[:3], texts, start, question.file, question.line)
            else:
                account.drop("no_answer", question.file, question.line, id=question.id)
        if unanswerable and isinstance(account, Draft):
            account.info |= _WITH_UNANSWERABLE
            if not abstains:
                log.warning(
                    f"{pattern} has {unanswerable:,} questions with no answer, and the training "
                    "data has none, so a model will get them all wrong."
                )

    def marks_unanswerable(self, pattern: str) -> bool:
        return any(question.marked for question in self._read(pattern, Account()))

    def texts(self, record: Answered) -> list[str]:
        return [record.context, record.question]

    def to_exclude(self, source: QuerySource, info: Info) -> Iterator[list[str]]:
        return (query.texts for query in read_asked(source))

    def target_fields(self, info: Info) -> list[pa.Field]:
        """Positions in `tokens`. A window without the whole answer points at [CLS]."""
        return [("id", pa.string()), ("answer_first", pa.int32()), ("answer_last", pa.int32())]

    def encode(self, vocabulary: Vocabulary, info: Info, records: list[Answered]) -> Encoded:
        windows_of, encoded = ContextWindows.of(vars(self), vocabulary.template), Encoded()
        split = lru_cache(1)(partial(pieces_of, vocabulary))  # a context's questions are adjacent
        questions = vocabulary.encode([record.question for record in records])
        for record, question in zip(records, questions, strict=True):
            ids, spans, _ = split(record.context)
            encoded.changed["questions_cut"] += len(question) > windows_of.max_question
            if not record.answers:
                for window in windows_of(vocabulary, question, ids):
                    encoded.add(window.ids, record.id, 0, 0)
                continue
            end = record.start + len(record.answers[0])
            first = bisect_right(spans, record.start, key=lambda span: span[1])
            last = bisect_left(spans, end, key=lambda span: span[0]) - 1
            found = False
            for window in windows_of(vocabulary, question, ids):
                inside = window.start <= first <= last < window.end
                targets = (first + window.shift, last + window.shift) if inside else (0, 0)
                encoded.add(window.ids, record.id, *targets)
                found |= inside
            encoded.changed["answers_that_fit_no_window"] += not found
            encoded.changed["answers_longer_than_max_answer"] += last - first >= self.max_answer
        return encoded

    def _read(self, pattern: str, account: Account) -> Iterator[Question]:
        return read_questions(pattern, format=self.format, encoding=self.encoding, account=account)


def _commonest_start(question: Question) -> int:
    """As it is stated, for the page to mark. 0 if there is none within the context."""
    votes = Counter(answer.text for answer in question.answers)
    start = max(question.answers, key=lambda answer: votes[answer.text])[1] if votes else None
    return start if start and 0 < start < len(question.context) else 0


def _answer_start(question: Question, draft: Draft) -> int:
    text, stated = next(answer for answer in question.answers if answer.text.strip())
    context = question.context
    if stated is not None and stated >= 0 and context.startswith(text, stated):
        return stated
    in_characters = -1 if stated is None else from_utf16(context)(stated)
    if in_characters >= 0 and context.startswith(text, in_characters):
        draft.changed["answer_starts_repaired"] += 1
        return in_characters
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

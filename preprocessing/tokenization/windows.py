"""Overlapping windows over a text that is longer than BERT's input."""

import math
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_SENTENCE_CHARACTERS
from heedful.preprocessing.tokenization.template import Template
from heedful.preprocessing.tokenization.vocabulary import Vocabulary

# The default limits, as in BERT's own SQuAD script.
WINDOW_TOKENS, QUESTION_TOKENS, ANSWER_TOKENS = 384, 64, 30
# A cut changes only the last few, or the 100 pieces of WordPiece's longest word.
_SPARE_TOKENS = 128
_WORDS_AT_ONCE = 10_000
_MOST_OVERLAP = 48  # tokens; a sentence that one window cuts is whole in the next


class ContextWindow(NamedTuple):
    """The pair of a question and `context[start:end]`."""

    ids: list[int]
    start: int
    end: int
    shift: int  # token t of the context stands at `ids[t + shift]`


class WordWindow(NamedTuple):
    ids: list[int]
    positions: list[int]  # of the first pieces of the words that this window tags


@dataclass(frozen=True, kw_only=True)
class ContextWindows:
    max_length: int
    max_question: int
    stride: int | None  # tokens from one window's start to the next

    @classmethod
    def of(cls, settings: dict[str, Any], template: Template[Any]) -> "ContextWindows":
        length, stride = settings["max_length"], settings.get("stride")
        texts = length - template.overhead(2)
        question = settings.get("max_question") or min(QUESTION_TOKENS, texts // 2)
        room = texts - question
        if room < 1:
            raise InputError(
                f"max_question={question} leaves no room for the context in max_length={length}."
            )
        if stride is not None and stride > room:
            raise InputError(
                f"stride={stride} would skip text: after a question of {question} tokens, a window "
                f"of max_length={length} holds {room} tokens of the context. Use stride={room} or "
                "less, or leave it out."
            )
        return cls(max_length=length, max_question=question, stride=stride)

    def __call__(
        self, vocabulary: Vocabulary, question: list[int], context: list[int]
    ) -> list[ContextWindow]:
        question = question[: self.max_question]
        template = vocabulary.template
        room = self.max_length - template.overhead(2) - len(question)
        before = len(template.frame(question, [])) - len(template.after)
        stride = self.stride or room - min(self.max_length // 3, room // 2)
        return [
            ContextWindow(template.frame(question, context[start:end]), start, end, before - start)
            for start, end in _bounds(len(context), room, stride)
        ]


def word_windows(
    vocabulary: Vocabulary, words: Sequence[str], max_length: int
) -> Iterator[WordWindow]:
    """Each word is tagged once, in the window where it stands farthest from a cut."""
    template = vocabulary.template
    room = max_length - template.overhead(1)
    ids, firsts = array("i"), array("q")  # a sentence may be a whole book
    for at in range(0, len(words), _WORDS_AT_ONCE):
        for pieces in vocabulary.encode_words(words[at : at + _WORDS_AT_ONCE]):
            firsts.append(len(ids))
            ids.extend(pieces[:room] or [vocabulary.unk_id])
    bounds, taken = _bounds(len(ids), room, max(1, room // 2)), 0
    for (start, end), following in zip(bounds, [*bounds[1:], (len(ids), 0)], strict=True):
        handover, positions = (end + following[0]) // 2, []  # the middle of the overlap
        while taken < len(firsts) and firsts[taken] < handover:
            positions.append(firsts[taken] - start + len(template.before))
            taken += 1
        if positions:
            yield WordWindow(template.frame(ids[start:end].tolist()), positions)


def text_windows(
    vocabulary: Vocabulary, records: Sequence[Sequence[str]], max_length: int
) -> Iterator[list[list[int]]]:
    """For each text or pair, the inputs that together hold all of it.

    Of a pair, the shorter text stands whole in each if it takes at most half. Else the windows of
    both move on together.
    """
    template = vocabulary.template
    chunks = [[_chunks(text) for text in texts] for texts in records]
    rows = iter(vocabulary.encode([each[0] for texts in chunks for each in texts]))
    for texts in chunks:
        parts = [next(rows) for _ in texts]
        for part, each in zip(parts, texts, strict=True):
            for chunk in each[1:]:
                part.extend(*vocabulary.encode([chunk]))
        rooms = template.shares(list(map(len, parts)), max_length)
        sides = list(map(_spread, parts, rooms))
        count = max(map(len, sides))
        yield [
            template.frame(*(side[number * len(side) // count] for side in sides))
            for number in range(count)
        ]


def _chunks(text: str) -> list[str]:
    """Short enough to encode, and cut before a space where there is one."""
    chunks, start = [], 0
    while (end := start + MAX_SENTENCE_CHARACTERS) < len(text):
        end = space if (space := text.rfind(" ", start, end)) > start else end
        chunks.append(text[start:end])
        start = end
    return [*chunks, text[start:]]


def _spread(ids: list[int], room: int) -> list[list[int]]:
    """The fewest overlapping windows, of like length so that each may count the same."""
    if len(ids) <= room:
        return [ids]
    overlap = min(room // 4, _MOST_OVERLAP)
    span = len(ids) - overlap
    count = math.ceil(span / (room - overlap))
    return [ids[n * span // count : (n + 1) * span // count + overlap] for n in range(count)]


def start_of(text: str, tokens: int) -> str:
    """More than enough for so many tokens. Encoding takes 200 bytes for each character."""
    return text[: max(MAX_SENTENCE_CHARACTERS, 20 * tokens)]


def encode_starts(
    vocabulary: Vocabulary, records: Sequence[Sequence[str]], tokens: int
) -> list[tuple[list[list[int]], bool]]:
    """For each text or pair, ids that are right for the first `tokens`, and whether they are all.

    The rest of a long text costs nothing.
    """
    first = 6 * (tokens + _SPARE_TOKENS)  # characters
    rows = iter(vocabulary.encode([text[:first] for texts in records for text in texts]))
    found = []
    for texts in records:
        parts, size = [next(rows) for _ in texts], first
        starts = [start_of(text, tokens) for text in texts]
        while cut := [at for at, start in enumerate(starts) if len(start) > size]:
            # Of a pair, the text with more tokens gets an odd one, so the shorter is read whole.
            whole = [len(part) for at, part in enumerate(parts) if at not in cut]
            needed = _SPARE_TOKENS + max([tokens, *whole])
            if len(cut) == 1 and len(parts[cut[0]]) >= needed:
                break
            size *= 4
            for at in cut:
                (parts[at],) = vocabulary.encode([starts[at][:size]])
        found.append((parts, not cut and starts == list(texts)))
    return found


def _bounds(length: int, room: int, stride: int) -> list[tuple[int, int]]:
    starts = range(0, max(0, length - room) + stride, stride)
    return [(start, min(start + room, length)) for start in starts]

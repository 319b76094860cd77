"""BERT's input: `[CLS] A [SEP]` or `[CLS] A [SEP] B [SEP]`. Training and prediction share it."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from heedful.preprocessing.tokenization.vocabulary import Vocabulary


class Pieces(NamedTuple):
    """A text's tokens, with the characters that each stands for."""

    ids: list[int]
    spans: list[tuple[int, int]]
    words: list[int | None]  # the number of each token's word


def framed(vocabulary: Vocabulary, *parts: Sequence[int]) -> list[int]:
    ids = [vocabulary.start_id]
    for part in parts:
        ids += [*part, vocabulary.end_id]
    return ids


def segment_ids(vocabulary: Vocabulary, ids: list[int]) -> list[int]:
    """0 up to and including the first [SEP], which no text can produce, and 1 after it."""
    first = ids.index(vocabulary.end_id) + 1
    return [0] * first + [1] * (len(ids) - first)


def fitted(
    vocabulary: Vocabulary, parts: Sequence[Sequence[int]], max_length: int
) -> tuple[list[int], bool]:
    """One text or a pair within `max_length`, and whether it was cut. The longer side gives way."""
    room = max_length - len(parts) - 1
    lengths = [len(part) for part in parts]
    if sum(lengths) <= room:
        return framed(vocabulary, *parts), False
    limits = [room]
    if len(parts) == 2:
        shorter = min(*lengths, room // 2)
        limits = [shorter, room - shorter][:: 1 if lengths[0] <= lengths[1] else -1]
    return framed(vocabulary, *(part[:n] for part, n in zip(parts, limits, strict=True))), True


def pieces_of(vocabulary: Vocabulary, text: str) -> Pieces:
    encoding = vocabulary.tokenizer.encode(text, add_special_tokens=False)
    spans = encoding.offsets
    if not text.isascii():
        # The tokenizer's offsets leave out a mark that it stripped, or merged into its letter.
        limits = [*(start for start, _ in spans[1:]), len(text)]
        spans = [(a, _past_marks(text, b, n)) for (a, b), n in zip(spans, limits, strict=False)]
    return Pieces(encoding.ids, spans, encoding.word_ids)


def _past_marks(text: str, end: int, limit: int) -> int:
    while end < limit and (
        unicodedata.category(text[end])[0] == "M" or "\u1160" <= text[end] <= "\u11ff"  # Hangul
    ):
        end += 1
    return end

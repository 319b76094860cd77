"""The characters of a text that each of its tokens stands for."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from heedful.preprocessing.tokenization.vocabulary import Vocabulary


class Pieces(NamedTuple):
    """A text's tokens, with the characters that each stands for."""

    ids: list[int]
    spans: list[tuple[int, int]]
    words: list[int | None]  # the number of each token's word


def pieces_of(vocabulary: Vocabulary, text: str) -> Pieces:
    encoding = vocabulary.tokenizer.encode(text, add_special_tokens=False)
    spans = encoding.offsets
    if not text.isascii():
        # The tokenizer's offsets leave out a mark that it stripped, or merged into its letter.
        limits = [*(start for start, _ in spans[1:]), len(text)]
        spans = [(a, _past_marks(text, b, n)) for (a, b), n in zip(spans, limits, strict=False)]
    return Pieces(encoding.ids, spans, encoding.word_ids)


def count_characters(vocabulary: Vocabulary, texts: Sequence[str], unknown: bool) -> Counter[str]:
    """Those other than spaces: "all", and the "unknown" ones if the texts have such a token.

    A count of tokens would hide much, since one unknown token may stand for a whole sentence.
    """
    text = " ".join(texts)
    counts = Counter(all=len(text) - text.count(" "))
    words = Counter(text.split(" ") if unknown else ())
    for (word, count), ids in zip(words.items(), vocabulary.encode(list(words)), strict=True):
        if ids == [vocabulary.unk_id]:
            counts["unknown"] += count * len(word)
        elif vocabulary.unk_id in ids:
            for id_, (start, end) in zip(*pieces_of(vocabulary, word)[:2], strict=True):
                counts["unknown"] += count * (end - start) * (id_ == vocabulary.unk_id)
    return counts


def _past_marks(text: str, end: int, limit: int) -> int:
    while end < limit and (
        unicodedata.category(text[end])[0] == "M" or "\u1160" <= text[end] <= "\u11ff"  # Hangul
    ):
        end += 1
    return end

"""The characters of a text that each of its tokens stands for."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from heedful.preprocessing.tokenization.marian import MarianVocabulary
from heedful.preprocessing.tokenization.training import count_words
from heedful.preprocessing.tokenization.vocabulary import BYTE_TOKEN, WORD_MARK, Vocabulary

_SAMPLED, _SAMPLED_OF_A_TEXT = 10_000, 2_000  # characters
# Splitting takes 200 bytes for each character, so a long text goes in parts, cut at a space.
_PART = re.compile(r"(?s).{1,50000}\S{0,50000}")


class Pieces(NamedTuple):
    """A text's tokens, with the characters that each stands for."""

    ids: list[int]
    spans: list[tuple[int, int]]
    words: list[int | None]  # the number of each token's word


def pieces_of(vocabulary: Vocabulary, text: str) -> Pieces:
    """No span holds a space at either end, so that of a token for spaces alone is empty."""
    tokenizer = vocabulary.tokenizer
    if isinstance(vocabulary, MarianVocabulary):
        spans = [trimmed(text, *span) for span in vocabulary.spans(text)]
        return Pieces(vocabulary.encode([text])[0], spans, [None] * len(spans))
    if not vocabulary.marks_word_starts:
        return _pieces(tokenizer, text)
    # SentencePiece's normaliser shifts all offsets if it removes a text's first characters.
    normalize = tokenizer.normalizer.normalize_str if tokenizer.normalizer else str
    removed = next((at for at, character in enumerate(text) if normalize(character)), 0)
    ids, spans, words = _pieces(tokenizer, text[removed:])
    # And a lone word mark would claim the first character of its word.
    mark = None if vocabulary.is_byte_level else tokenizer.token_to_id(WORD_MARK)
    spans = [
        trimmed(text, removed + start, removed + (start if id_ == mark else end))
        for id_, (start, end) in zip(ids, spans, strict=True)
    ]
    return Pieces(ids, spans, words)


def words_of(vocabulary: Vocabulary, text: str) -> list[tuple[int, int]]:
    """Where the words are: between spaces and punctuation, as BERT splits them.

    RoBERTa would make a word of a line break, and XLM-R would leave a full stop on a name.
    """
    splitter = _word_splitter() if vocabulary.marks_word_starts else vocabulary.tokenizer
    bounds: list[tuple[int, int]] = []
    for part in _PART.finditer(text):
        _, spans, numbers = _pieces(splitter, part[0])
        words: dict[int | None, tuple[int, int]] = {}
        for number, (start, end) in zip(numbers, spans, strict=True):
            words[number] = words.get(number, (part.start() + start,))[0], part.start() + end
        bounds += words.values()
    return bounds


def trimmed(text: str, start: int, end: int) -> tuple[int, int]:
    """The span without spaces at its ends."""
    part = text[start:end].lstrip()
    return end - len(part), end - len(part) + len(part.rstrip())


@cache
def _word_splitter() -> Tokenizer:
    tokenizer = Tokenizer(models.WordLevel({"word": 0}, unk_token="word"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return tokenizer


def _pieces(tokenizer: Tokenizer, text: str) -> Pieces:
    encoding = tokenizer.encode(text, add_special_tokens=False)
    spans = encoding.offsets
    if not text.isascii():
        # The tokenizer's offsets leave out a mark that it stripped, or merged into its letter.
        limits = [*(start for start, _ in spans[1:]), len(text)]
        spans = [(a, _past_marks(text, b, n)) for (a, b), n in zip(spans, limits, strict=False)]
    return Pieces(encoding.ids, spans, encoding.word_ids)


def count_characters(vocabulary: Vocabulary, texts: Sequence[str], unknown: bool) -> Counter[str]:
    """Those other than spaces: "all", and the "unknown" ones. The flag is for that token.

    A count of tokens would hide much, since one unknown token may stand for a whole sentence.
    "words" and "tokens" are those of an even sample of the texts.
    """
    text = " ".join(texts)
    counts = Counter(all=len(text) - text.count(" "))
    sample = [each[:_SAMPLED_OF_A_TEXT] for each in texts[:: 1 + len(text) // _SAMPLED]]
    counts.update(words=sum(map(count_words, sample)))
    counts.update(tokens=len(vocabulary.encode_flat(sample)[0]))
    if vocabulary.tokenizer.token_to_id("<0xFF>") is not None:
        counts["unknown"] += _spelled_in_bytes(vocabulary, text)
    if isinstance(vocabulary, MarianVocabulary):
        counts["as_ascii"] += text.translate(vocabulary.as_ascii) != text
    words = Counter(text.split(" ") if unknown else ())
    for (word, count), ids in zip(words.items(), vocabulary.encode(list(words)), strict=True):
        if ids == [vocabulary.unk_id]:
            counts["unknown"] += count * len(word)
        elif vocabulary.unk_id in ids:
            for id_, (start, end) in zip(*pieces_of(vocabulary, word)[:2], strict=True):
                counts["unknown"] += count * (end - start) * (id_ == vocabulary.unk_id)
    return counts


def _spelled_in_bytes(vocabulary: Vocabulary, text: str) -> int:
    """Characters with no entry of their own. They survive, but no model has learnt them."""
    encoded = unicodedata.normalize("NFC", text).encode("utf-32-le", "surrogatepass")
    counts = np.bincount(np.frombuffer(encoded, np.uint32))
    codes = np.flatnonzero(counts)
    tokens = map(vocabulary.tokens, vocabulary.encode(list(map(chr, codes))))
    is_spelled = np.array([any(map(BYTE_TOKEN.fullmatch, each)) for each in tokens], bool)
    return int(counts[codes[is_spelled]].sum())


def _past_marks(text: str, end: int, limit: int) -> int:
    while end < limit and (
        unicodedata.category(text[end])[0] == "M" or "\u1160" <= text[end] <= "\u11ff"  # Hangul
    ):
        end += 1
    return end

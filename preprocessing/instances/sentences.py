"""Documents as sentences of ids."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from string import punctuation
from typing import NamedTuple

import numpy as np
from sentencex import segment

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.tokenization.offsets import count_characters, pieces_of
from heedful.preprocessing.tokenization.vocabulary import WORD_MARK, Vocabulary
from heedful.preprocessing.utils.arrays import Array, offsets_of, ranges, row_sums

_WINDOW = 10_000  # characters split at once: the splitter's time grows with their square
_BYTE_LEVEL_SPACE = "Ġ"
_SPACE_BEFORE_STOP = re.compile(r"[^\S\0-\x7f](?=\.)")  # sentencex panics at one of several bytes
_HAN = re.compile("[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003134f]")


class Sentences(NamedTuple):
    """The sentences of a few documents."""

    ids: Array  # (T,) int32
    word_starts: Array | None  # (T,) int8, for whole-word masking
    lengths: Array  # (S,) tokens in each sentence, never 0
    counts: Array  # (D,) sentences in each document
    characters: Counter[str]  # all, and the unknown ones


@dataclass(frozen=True)
class SentenceEncoder:
    """Splits documents into sentences and encodes them. It runs in the workers."""

    vocabulary: Vocabulary
    whole_word: bool
    longest: int  # a sentence of more tokens is divided, so that an instance can hold it
    language: str | None = None

    def __call__(self, documents: Sequence[str]) -> Sentences:
        split = [split_sentences(document, self.language) for document in documents]
        if self.vocabulary.is_byte_level:
            split = list(map(self._spaced, split))
        texts = [sentence for sentences in split for sentence in sentences]
        ids, lengths = self.vocabulary.encode_flat(texts)
        word_starts = self._word_starts(texts, ids, lengths) if self.whole_word else None
        parts = -(-lengths // self.longest)  # 0 for a sentence with no tokens
        place = ranges(np.zeros_like(parts), parts)
        whole, among = np.repeat(lengths, parts), np.repeat(parts, parts)
        even_lengths = whole // among + (place < whole % among)
        counts = row_sums(parts, np.array([len(sentences) for sentences in split], np.int64))
        characters = count_characters(self.vocabulary, texts, self.vocabulary.unk_id in ids)
        return Sentences(ids, word_starts, even_lengths, counts, characters)

    def _spaced(self, sentences: list[str]) -> list[str]:
        """The space between two sentences belongs to the first piece of the second."""
        visible = list(filter(None, map(str.strip, sentences)))
        return [*visible[:1], *map(self.vocabulary.after_a_space, visible[1:])]

    @cached_property
    def _opens_word(self) -> Array:
        return ~continuing_pieces(self.vocabulary)

    def _word_starts(self, texts: list[str], ids: Array, lengths: Array) -> Array:
        starts = self._opens_word[ids]
        offsets = offsets_of(lengths)
        for index, text in enumerate(texts):
            if not text.isascii() and _HAN.search(text):
                of_text = starts[offsets[index] : offsets[index + 1]]
                if self.vocabulary.marks_word_starts:
                    of_text |= self._chinese_character_starts(text)
                of_text &= self._chinese_word_starts(text)
        return starts.astype(np.int8)

    def _chinese_character_starts(self, text: str) -> Array:
        """No space marks these. A character may have several byte-level pieces."""
        starts = [start for start, _ in pieces_of(self.vocabulary, text).spans]
        steps = pairwise([-1, *starts])
        return np.array([at > last and bool(_HAN.match(text, at)) for last, at in steps], bool)

    def _chinese_word_starts(self, text: str) -> Array:
        """BERT makes each Chinese character a word, so a segmenter has to find the real ones."""
        import rjieba

        inner = {at for _, start, end in rjieba.tokenize(text) for at in range(start + 1, end)}
        spans = self.vocabulary.tokenizer.encode(text, add_special_tokens=False).offsets
        return np.array([at not in inner or not _HAN.match(text, at) for at, _ in spans], bool)


def split_sentences(document: str, language: str | None = None) -> list[str]:
    """By the language's rules, or else by English ones. A line break always ends a sentence."""
    split = partial(segment, language or "en")
    sentences: list[str] = []
    for line in _SPACE_BEFORE_STOP.sub(" ", document).split("\n"):
        start = 0
        while len(line) - start > _WINDOW:
            window = line[start : start + _WINDOW]
            last = window.rfind((split(window) or [""])[-1])  # it may go on past the window
            end = last if last > 0 else window.rfind(" ") + 1 or _WINDOW
            sentences += split(window[:end])
            start += end
        sentences += split(line[start:])
    return sentences


def continuing_pieces(vocabulary: Vocabulary) -> Array:
    """True for each id that continues a word."""
    prefix = getattr(vocabulary.tokenizer.model, "continuing_subword_prefix", None) or ""
    continues = np.zeros(len(vocabulary), bool)
    mark = _BYTE_LEVEL_SPACE if vocabulary.is_byte_level else WORD_MARK
    for token, id_ in vocabulary.tokenizer.get_vocab().items():
        if vocabulary.marks_word_starts:  # it marks the first piece of a word
            continues[id_] = not token.startswith((mark, *punctuation))
        else:
            continues[id_] = bool(prefix) and token != prefix and token.startswith(prefix)
    added = vocabulary.tokenizer.get_added_tokens_decoder().items()
    continues[[id_ for id_, token in added if token.single_word and token.lstrip]] = False
    if not continues.any():
        raise InputError(
            "whole_word=true needs a vocabulary that marks word boundaries, as WordPiece does "
            "with ##, and this one has no such piece. Use another, or leave whole_word out."
        )
    return continues

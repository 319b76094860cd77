"""The special tokens, and how they frame a text or a pair. Training and prediction share it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from heedful.preprocessing.utils.arrays import Array, offsets_of, ranges

Token = TypeVar("Token")  # its text, or its id


class Framed(NamedTuple):
    """Many records, end to end."""

    tokens: Array  # (T,)
    lengths: Array  # (N,)
    places: Array  # (T,) where each token of text stood in the source
    specials: Array  # the indices of the others


@dataclass(frozen=True, kw_only=True)
class Template(Generic[Token]):
    """`before A after` for one text, and `before A between B after` for a pair."""

    before: tuple[Token, ...]
    between: tuple[Token, ...]
    after: tuple[Token, ...]
    second_segment: int = 1  # the segment id of B

    def overhead(self, texts: int) -> int:
        """The special tokens in a record of one text or two."""
        return len(self.before) + len(self.between) * (texts - 1) + len(self.after)

    @property
    def shortest_pair(self) -> int:
        """The length of a pair whose texts have one token each."""
        return self.overhead(2) + 2

    def with_ids(self, id_of: Callable[[Token], int]) -> "Template[int]":
        before, between, after = (
            tuple(map(id_of, run)) for run in (self.before, self.between, self.after)
        )
        return Template(
            before=before, between=between, after=after, second_segment=self.second_segment
        )

    def frame(self, first: Sequence[Token], second: Sequence[Token] | None = None) -> list[Token]:
        rest = () if second is None else (*self.between, *second)
        return [*self.before, *first, *rest, *self.after]

    def fit(self, texts: Sequence[Sequence[Token]], max_length: int) -> tuple[list[Token], bool]:
        """Framed within `max_length`, and whether it was cut. The longer text gives way."""
        limits = self.shares([len(text) for text in texts], max_length)
        kept = [text[:limit] for text, limit in zip(texts, limits, strict=True)]
        return self.frame(*kept), sum(limits) < sum(map(len, texts))

    def shares(self, lengths: list[int], max_length: int) -> list[int]:
        """The tokens of each text that one input holds."""
        room = max_length - self.overhead(len(lengths))
        if sum(lengths) <= room:
            return lengths
        if len(lengths) == 1:
            return [room]
        shorter = min(*lengths, room // 2)
        return [shorter, room - shorter] if lengths[0] <= lengths[1] else [room - shorter, shorter]

    def first_segment(self, record: list[Token]) -> int:
        """Its length, with the separator after it. No text can produce a separator."""
        return record.index(self.after[0], len(self.before)) + 1

    def segment_ids(self, record: list[Token]) -> list[int]:
        """A record may be several windows, end to end."""
        if self.before and record.count(record[0]) > 1:
            starts = [at for at, token in enumerate(record) if token == record[0]]
            windows = (record[start:end] for start, end in pairwise([*starts, len(record)]))
            return [id_ for window in windows for id_ in self.segment_ids(window)]
        first = self.first_segment(record)
        return [0] * first + [self.second_segment] * (len(record) - first)

    def frame_flat(self, source: Array, *texts: tuple[Array, Array]) -> Framed:
        """`frame` for N records at once. A text is its (N,) starts and lengths in `source`."""
        marks = [self.before, *[self.between] * (len(texts) - 1), self.after]
        starts, lengths = np.zeros((2, len(texts[0][0]), 2 * len(texts) + 1), np.int64)
        lengths[:, ::2] = list(map(len, marks))
        for column, text in enumerate(texts):
            starts[:, 2 * column + 1], lengths[:, 2 * column + 1] = text
        places = ranges(starts.ravel(), lengths.ravel())
        run_offsets = offsets_of(lengths.ravel())[:-1].reshape(lengths.shape)
        specials = ranges(run_offsets[:, ::2].ravel(), lengths[:, ::2].ravel())
        tokens = source.take(places, mode="clip") if len(source) else places.astype(source.dtype)
        tokens[specials] = np.tile([id_ for mark in marks for id_ in mark], len(lengths))
        return Framed(tokens, lengths.sum(1), places, specials)

    def segment_ids_flat(self, first_lengths: Array, lengths: Array) -> Array:
        """`segment_ids` for records of these lengths, whose first texts have those."""
        first = len(self.before) + first_lengths + 1
        runs = np.column_stack([first, lengths - first]).ravel()
        return np.repeat(np.tile(np.array([0, self.second_segment], np.int8), len(lengths)), runs)


@dataclass(frozen=True, kw_only=True)
class SpecialTokens:
    pad: str
    unk: str
    start: str
    end: str
    mask: str | None = None

    @property
    def all(self) -> list[str]:
        """In the order of their ids in a vocabulary that we train."""
        return [token for token in vars(self).values() if token is not None]

    @property
    def template(self) -> Template[str]:
        return Template(before=(self.start,), between=(self.end,), after=(self.end,))


class _RobertaSpecials(SpecialTokens):
    @property
    def template(self) -> Template[str]:
        """Two separators tell the texts of a pair apart, and segment ids do not."""
        return replace(super().template, between=(self.end, self.end), second_segment=0)


class _MarianSourceSpecials(SpecialTokens):
    @property
    def template(self) -> Template[str]:
        """Only the decoder reads the start token."""
        return replace(super().template, before=())


BERT_SPECIALS = SpecialTokens(pad="[PAD]", unk="[UNK]", start="[CLS]", end="[SEP]", mask="[MASK]")
ROBERTA_SPECIALS = _RobertaSpecials(
    pad="<pad>", unk="<unk>", start="<s>", end="</s>", mask="<mask>"
)
TRANSLATION_SPECIALS = SpecialTokens(pad="<pad>", unk="<unk>", start="<start>", end="<end>")
MARIAN_TARGET = SpecialTokens(pad="<pad>", unk="<unk>", start="<pad>", end="</s>")
MARIAN_SOURCE = _MarianSourceSpecials(**vars(MARIAN_TARGET))

"""Sentence pairs for the translators: `<start> ... <end>` on both sides."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from heedful.preprocessing.cleaning.selection import (
    among,
    choose_validation,
    repeats,
    sample,
    text_key,
    validation_count,
)
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_SENTENCE_CHARACTERS
from heedful.preprocessing.readers.account import Account
from heedful.preprocessing.readers.files import find_files, place
from heedful.preprocessing.readers.formats import TABLE_FORMATS, detect_format
from heedful.preprocessing.readers.pairs import Pair, read_pairs
from heedful.preprocessing.readers.segments import read_segments
from heedful.preprocessing.stages.base import Stage
from heedful.preprocessing.storage.draft import Draft
from heedful.preprocessing.storage.split import list_column, token_field
from heedful.preprocessing.storage.spool import Record, Spool
from heedful.preprocessing.tokenization.offsets import count_characters
from heedful.preprocessing.tokenization.template import TRANSLATION_SPECIALS
from heedful.preprocessing.tokenization.training import (
    SAMPLE_CHARACTERS,
    count_words,
    train_subwords,
    train_words,
)
from heedful.preprocessing.tokenization.vocabulary import Vocabulary
from heedful.preprocessing.utils.arrays import Array, offsets_of, scramble
from heedful.preprocessing.utils.progress import track

_TRAINERS = {"subword": train_subwords, "word": train_words}
_TRAIN_SCHEMA = pa.schema(
    [token_field("source"), token_field("target", vocabulary="target_vocabulary")]
)
_VALID_SCHEMA = pa.schema(
    [*_TRAIN_SCHEMA, ("source_text", pa.string()), ("target_text", pa.string())]
)
_RATIO_SLACK = 5  # tokens added to both lengths: 1 against 4 is no sign of misalignment
_TAGS = TRANSLATION_SPECIALS.template.overhead(1)
_BLANK = text_key("")


class _Corpus(NamedTuple):
    pairs: Spool  # of plain (source, target, file, line) tuples
    source_keys: Array
    target_keys: Array


class _Encoded(NamedTuple):
    """A chunk of pairs. Each side is its flat ids and their lengths."""

    sides: list[tuple[Array, Array]]
    kept: int
    dropped: list[tuple[str, Record]]
    cut: int
    texts: dict[str, list[str]]
    characters: list[Counter[str]]


@dataclass(kw_only=True)
class TranslationStage(Stage):
    task: ClassVar[str] = "translation"
    file_settings: ClassVar[tuple[str, ...]] = (
        *("source", "target", "input", "valid_source", "valid_target", "valid_input"),
        "exclude",
    )
    columns: ClassVar[tuple[str, ...]] = ("source_column", "target_column")
    lowercase_by_default: ClassVar[bool] = False
    shortest_max_length: ClassVar[int] = _TAGS + 1

    source: str | None = None
    target: str | None = None
    valid_source: str | None = None
    valid_target: str | None = None
    source_column: str | None = None
    target_column: str | None = None
    exclude: str | None = None  # a test set, whose sentences are kept out of training
    max_length: int = 256
    max_ratio: float | None = 3.0
    drop_copies: bool = True
    joint_vocabulary: bool = True
    level: str = "subword"

    def check(self) -> None:
        super().check()
        self.check_choice("level", _TRAINERS)
        self.check_range("max_ratio", 1, 10**6)

    def check_inputs(self) -> None:
        for prefix in ("", "valid_"):
            names = ("source", "target", "input")
            given = [name for name in names if getattr(self, prefix + name) is not None]
            if given not in (["source", "target"], ["input"]) and (given or not prefix):
                raise InputError(
                    f"Give either {prefix}source=FILE and {prefix}target=FILE, or one table as "
                    f"{prefix}input=FILE."
                )

    @property
    def has_validation_file(self) -> bool:
        return self.valid_input is not None or self.valid_source is not None

    def build(self, draft: Draft) -> None:
        pairs, in_train, valid_chunks = self._select(draft)
        vocabularies = self._vocabularies(pairs, in_train)
        self.joint_vocabulary = vocabularies[0] is vocabularies[1]
        draft.set_vocabulary(*vocabularies)
        encode = partial(_encode, vocabularies, self.max_length, self.max_ratio)
        train = self.in_workers(encode, pairs.chunks(in_train), pairs.characters)
        train_chunks = track(train, "Encoding", pairs.chunk_count)
        self._write(draft, "train", train_chunks, vocabularies)
        encode = partial(encode, keep_all=self.has_validation_file, with_text=True)
        self._write(draft, "valid", map(encode, _merged(valid_chunks)), vocabularies)
        if self.source_column is self.target_column is None:
            draft.info["layout"]["inferred"] = True  # so `evaluate` does not insist on these names
            self.source_column, self.target_column = map(draft.kinds[0].columns.get, self.columns)

    def _select(self, draft: Draft) -> tuple[Spool, Array, Iterator[list[Record]]]:
        """All pairs, which of them to train on, and the validation pairs. The hashes end here."""
        corpus = self._read(draft, "train", self.source, self.target, self.input)
        in_train = self._clean(draft, corpus)
        if self.has_validation_file:
            valid = self._read(
                draft, "valid", self.valid_source, self.valid_target, self.valid_input
            )
            if not len(valid.source_keys):
                raise InputError(f"{self.valid_source or self.valid_input} is empty.")
            in_train = self.without_overlap(
                in_train,
                among(corpus.source_keys, valid.source_keys),
                lambda overlap: _drop(draft, "in_validation", corpus.pairs.records(overlap)),
            )
            valid_chunks = valid.pairs.chunks()
        else:
            in_valid = self._split_off(corpus, in_train)
            in_train &= ~in_valid
            valid_chunks = corpus.pairs.chunks(in_valid)
        return corpus.pairs, in_train, valid_chunks

    def _pairs(
        self,
        source: str | None,
        target: str | None,
        table: str | None,
        format: str | None,
        account: Account | None = None,
    ) -> Iterator[Pair]:
        return read_pairs(
            source=source,
            target=target,
            input=table,
            source_column=self.source_column,
            target_column=self.target_column,
            format=format,
            header=self.header,
            encoding=self.encoding,
            account=account,
        )

    def _read(
        self, draft: Draft, name: str, source: str | None, target: str | None, table: str | None
    ) -> _Corpus:
        spool, source_keys, target_keys = draft.spool(name), array("Q"), array("Q")
        for pair in track(self._pairs(source, target, table, self.format, draft), "Reading"):
            draft.first_record = draft.first_record or {"source": pair[0], "target": pair[1]}
            characters = len(pair.source) + len(pair.target)
            if characters > MAX_SENTENCE_CHARACTERS:
                _check_size(pair)
            spool.append(tuple(pair), characters)
            source_keys.append(text_key(pair.source))
            target_keys.append(text_key(pair.target))
        draft.rows_read += len(source_keys)
        return _Corpus(spool, np.asarray(source_keys), np.asarray(target_keys))

    def _clean(self, draft: Draft, corpus: _Corpus) -> Array:
        """Drop what can be judged before encoding. True for each pair that stays."""
        sources, targets = corpus.source_keys, corpus.target_keys
        faults = {
            "blank": (sources == _BLANK) | (targets == _BLANK),
            "copy_of_source": (sources == targets) & self.drop_copies,
            "duplicate": repeats(scramble(sources) ^ targets),
        }
        if self.exclude is not None:
            excluded = np.fromiter(map(text_key, self._excluded_texts(self.exclude)), np.uint64)
            faults["in_test_set"] = among(sources, excluded) | among(targets, excluded)
        kept = np.ones(len(sources), bool)
        for reason, faulty in faults.items():
            _drop(draft, reason, corpus.pairs.records(kept & faulty))
            kept &= ~faulty
        if not kept.any():
            raise self.nothing_left(draft)
        return kept

    def _excluded_texts(self, pattern: str) -> Iterator[str]:
        """The test set is a table like the input, or lines of one language, or of both."""
        for file in find_files(pattern):
            found = detect_format(file, None, self.encoding) or self.format
            if found in TABLE_FORMATS and found != "tsv":
                for pair in self._pairs(None, None, str(file), found):
                    yield from (pair.source, pair.target)
            else:
                for _, line in read_segments(file, None, self.encoding)[1]:
                    yield from (line, *line.split("\t"))

    def _split_off(self, corpus: _Corpus, kept: Array) -> Array:
        total = int(kept.sum())
        count = validation_count(total, self.valid_size)
        if count >= total:
            raise InputError(f"valid_size= asks for {count:,} of {total:,} pairs. Ask for fewer.")
        in_valid = np.zeros_like(kept)
        keys = [corpus.source_keys[kept], corpus.target_keys[kept]]
        in_valid[kept] = choose_validation(keys, count, self.seed)
        if in_valid.sum() < count / 2:  # shared targets tie most of the corpus together
            in_valid[kept] = choose_validation(keys[:1], count, self.seed)
        if not in_valid.any():
            self.warn_of_no_split()
        return in_valid

    def _vocabularies(self, pairs: Spool, in_train: Array) -> tuple[Vocabulary, Vocabulary]:
        if any(each.is_roberta for each in self.given_vocabularies):
            raise InputError(
                f"vocabulary={self.vocabulary} is of RoBERTa's kind, which a translator cannot "
                "use. Leave it out to train one."
            )
        if self.given_vocabularies:
            return self.given_vocabularies[0], self.given_vocabularies[-1]
        share = min(1, SAMPLE_CHARACTERS / pairs.characters)
        sampled = sample(in_train, share, self.seed)

        def texts(*sides: int) -> Iterator[str]:
            for chunk in pairs.chunks(sampled):
                yield " ".join(pair[side] for pair in chunk for side in sides)

        words = round(sum(map(count_words, texts(0, 1))) / share)
        train = partial(self.train_vocabulary, _TRAINERS[self.level], words=words)
        if self.joint_vocabulary:
            joint = train(texts(0, 1))
            return joint, joint
        return train(texts(0)), train(texts(1))

    def _write(
        self,
        draft: Draft,
        name: str,
        chunks: Iterable[_Encoded],
        vocabularies: tuple[Vocabulary, Vocabulary],
    ) -> None:
        training = name == "train"
        writer = draft.split(name, _TRAIN_SCHEMA if training else _VALID_SCHEMA)
        characters = [Counter[str](), Counter[str]()]
        for chunk in chunks:
            source, target = chunk.sides
            columns = {"source": list_column(*source), "target": list_column(*target)}
            writer.write(columns | chunk.texts, target[1] - 1)  # <start> is never predicted
            draft.rows_kept += chunk.kept
            draft.changed["validation_pairs_cut"] += chunk.cut
            for reason, pair in chunk.dropped:
                _drop(draft, reason, [pair])
            for side, (ids, _) in enumerate(chunk.sides):
                characters[side] += chunk.characters[side]
                if training:
                    draft.count_tokens(ids, target=side == 1)
        if training or self.has_validation_file:
            prefix = "" if training else "valid_"
            for side, option in enumerate(("source", "target")):
                file = getattr(self, prefix + option)
                file = file or f"the {option} side of {getattr(self, prefix + 'input')}"
                draft.count_unknown(file, characters[side], training=training, target=side == 1)


def _check_size(pair: Pair) -> None:
    if max(len(pair.source), len(pair.target)) > MAX_SENTENCE_CHARACTERS:
        raise InputError(
            f"{place(pair.file, pair.line)}: a side of this pair is longer than the limit of "
            f"{MAX_SENTENCE_CHARACTERS:,} characters. Give one sentence a line."
        )


def _drop(draft: Draft, reason: str, pairs: Iterable[Record]) -> None:
    for source, target, file, line in pairs:
        draft.drop(reason, file, line, source=source, target=target)


def _merged(chunks: Iterable[list[Record]], size: int = 1_000) -> Iterator[list[Record]]:
    """Join the few validation pairs that each chunk of a large corpus holds."""
    merged: list[Record] = []
    for chunk in chunks:
        merged += chunk
        if len(merged) >= size:
            yield merged
            merged = []
    yield merged


def _encode(
    vocabularies: tuple[Vocabulary, Vocabulary],
    max_length: int,
    max_ratio: float | None,
    pairs: list[Record],
    *,
    keep_all: bool = False,
    with_text: bool = False,
) -> _Encoded:
    sides = [each.encode_flat([pair[i] for pair in pairs]) for i, each in enumerate(vocabularies)]
    shorter, longer = np.sort([lengths for _, lengths in sides], axis=0)
    room = max_length - _TAGS
    faults = {
        "blank": shorter == 0,
        "too_long": longer > room,
        "length_ratio": (longer + _RATIO_SLACK) / (shorter + _RATIO_SLACK) > (max_ratio or np.inf),
    }
    kept = np.ones(len(pairs), bool)
    dropped: list[tuple[str, Record]] = []
    for reason, faulty in () if keep_all else faults.items():
        dropped += [(reason, pairs[index]) for index in np.flatnonzero(kept & faulty)]
        kept &= ~faulty
    texts = [[pair[side] for pair in compress(pairs, kept.tolist())] for side in (0, 1)]
    return _Encoded(
        sides=[
            _framed(*side, kept, room, each) for side, each in zip(sides, vocabularies, strict=True)
        ],
        kept=int(kept.sum()),
        dropped=dropped,
        cut=int((kept & faults["too_long"]).sum()),
        texts={"source_text": texts[0], "target_text": texts[1]} if with_text else {},
        characters=[
            count_characters(each, text, each.unk_id in ids)
            for each, text, (ids, _) in zip(vocabularies, texts, sides, strict=True)
        ],
    )


def _framed(
    ids: Array, lengths: Array, kept: Array, room: int, vocabulary: Vocabulary
) -> tuple[Array, Array]:
    """The kept rows, cut to `room` ids."""
    rows = offsets_of(lengths)[:-1][kept], np.minimum(lengths[kept], room)
    return vocabulary.template.frame_flat(ids, rows)[:2]

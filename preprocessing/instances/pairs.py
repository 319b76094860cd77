"""Translation pairs as ids, between `<start>` and `<end>`. This runs in the workers."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from heedful.preprocessing.storage.corpus import TRAIN, VALID, Dropped, Slice, only
from heedful.preprocessing.storage.shards import Facts
from heedful.preprocessing.storage.split import SplitWriter, list_column, token_field
from heedful.preprocessing.storage.spool import Record
from heedful.preprocessing.tokenization.offsets import count_characters
from heedful.preprocessing.tokenization.shared import SharedVocabulary
from heedful.preprocessing.tokenization.template import TRANSLATION_SPECIALS
from heedful.preprocessing.utils.arrays import offsets_of

SIDES = ("source", "target")
TAGS = TRANSLATION_SPECIALS.template.overhead(1)
TRAIN_SCHEMA = pa.schema(
    [token_field("source"), token_field("target", vocabulary="target_vocabulary")]
)
VALID_SCHEMA = pa.schema(
    [*TRAIN_SCHEMA, ("source_text", pa.string()), ("target_text", pa.string())]
)

_RATIO_SLACK = 5  # tokens added to both lengths: 1 against 4 is no sign of misalignment
_VALID_AT_ONCE = 1_000  # of the few that each chunk of a large corpus holds


class _Output(SplitWriter):
    """A shard's part of a split, and the figures of each side."""

    def __init__(self, path: Path, schema: pa.Schema, sizes: Sequence[int]) -> None:
        super().__init__(path, schema)
        self.has_text = schema is VALID_SCHEMA
        self.token_counts = [np.zeros(size, np.int64) for size in sizes]
        self.characters = [Counter[str]() for _ in sizes]
        self.cut = 0


@dataclass(frozen=True, kw_only=True)
class PairWriter:
    shared: Sequence[SharedVocabulary]  # for each side
    max_length: int
    max_ratio: float | None
    is_given_validation: bool = False  # of which every pair is kept

    def __call__(self, folder: Path, slice_: Slice) -> Facts:
        sizes = [len(each.vocabulary) for each in self.shared]
        with (
            Dropped(folder, SIDES) as dropped,
            closing(_Output(folder / "train", TRAIN_SCHEMA, sizes)) as train,
            closing(_Output(folder / "valid", VALID_SCHEMA, sizes)) as valid,
        ):
            waiting: list[Record] = []
            for chunk, fates in slice_.chunks():
                dropped.as_decided(chunk, fates)
                self._write(only(chunk, fates == TRAIN), train, dropped)
                waiting += only(chunk, fates == VALID)
                if len(waiting) >= _VALID_AT_ONCE:
                    self._write(waiting, valid, dropped)
                    waiting = []
            self._write(waiting, valid, dropped)
        for side, counts in zip(SIDES, train.token_counts, strict=True):
            (folder / f"{side}_counts").write_bytes(counts.data)
        return {
            "train": train.length_counts.tolist(),
            "valid": valid.length_counts.tolist(),
            "characters": (valid if self.is_given_validation else train).characters,
            "cut": valid.cut,
            "dropped": dropped.counts,
        }

    def _write(self, pairs: list[Record], output: _Output, dropped: Dropped) -> None:
        if not pairs:
            return
        vocabularies = [each.vocabulary for each in self.shared]
        sides = [x.encode_flat([pair[i] for pair in pairs]) for i, x in enumerate(vocabularies)]
        shorter, longer = np.sort([lengths for _, lengths in sides], axis=0)
        room, ratio = self.max_length - TAGS, (longer + _RATIO_SLACK) / (shorter + _RATIO_SLACK)
        faults = {
            "blank": shorter == 0,
            "too_long": longer > room,
            "length_ratio": ratio > (self.max_ratio or np.inf),
        }
        kept = np.ones(len(pairs), bool)
        for reason, faulty in () if self.is_given_validation else faults.items():
            dropped.add(reason, pairs, kept & faulty)
            kept &= ~faulty
        output.cut += int((kept & faults["too_long"]).sum())
        columns, pairs = {}, only(pairs, kept)
        for side, (vocabulary, (ids, lengths)) in enumerate(zip(vocabularies, sides, strict=True)):
            texts = [pair[side] for pair in pairs]
            output.characters[side] += count_characters(vocabulary, texts, vocabulary.unk_id in ids)
            rows = offsets_of(lengths)[:-1][kept], np.minimum(lengths[kept], room)
            ids, lengths = vocabulary.template.frame_flat(ids, rows)[:2]
            output.token_counts[side] += np.bincount(ids, minlength=len(vocabulary))
            columns[SIDES[side]] = list_column(ids, lengths)
            if output.has_text:
                columns[f"{SIDES[side]}_text"] = texts
        output.write(columns, lengths - 1)  # the target's <start> is never predicted

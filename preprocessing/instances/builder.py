"""Pretraining instances, cut out of the corpus by their planned spans, and masked."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from heedful.preprocessing.instances.masking import Masker
from heedful.preprocessing.instances.planner import Spans
from heedful.preprocessing.instances.sentences import TokenFiles
from heedful.preprocessing.storage.split import list_column, named_field, token_field
from heedful.preprocessing.tokenization.template import Template
from heedful.preprocessing.utils.arrays import Array, offsets_of


def schema(whole_word: bool) -> pa.Schema:
    fields = [
        token_field("tokens"),
        pa.field("segment_ids", pa.list_(pa.int8())),
        named_field("is_random_next", pa.bool_(), ["IsNext", "NotNext"]),
        pa.field("masked_lm_positions", pa.list_(pa.int32())),
        token_field("masked_lm_labels"),
    ]
    return pa.schema([*fields, ("word_starts", pa.list_(pa.int8()))] if whole_word else fields)


class Instances(NamedTuple):
    lists: dict[str, tuple[Array, Array]]  # each list column's values and lengths
    is_random_next: Array
    token_counts: Array  # (V,) before masking
    tally: Counter[str]  # what the masks and labels came to

    @property
    def lengths(self) -> Array:
        return self.lists["tokens"][1]

    @property
    def columns(self) -> dict[str, Any]:
        lists = {name: list_column(*column) for name, column in self.lists.items()}
        return lists | {"is_random_next": self.is_random_next}


@dataclass(frozen=True, kw_only=True)
class Builder:
    """Turns planned spans into records, of a pair of segments or of one."""

    store: TokenFiles
    template: Template[int]
    masker: Masker
    seed: int

    def __call__(self, batch: tuple[int, Sequence[Spans]]) -> Instances:
        """Build the plans that start at a record's index. This runs in the workers."""
        first_index, plans = batch
        a_start, a_end, b_start, b_end, is_random = np.array(plans, np.int64).T
        segments = [(a_start, a_end - a_start), (b_start, b_end - b_start)][: 1 + int(b_end.any())]
        tokens, lengths, places, specials = self.template.frame_flat(self.store.ids, *segments)
        offsets = offsets_of(lengths)
        token_counts = np.bincount(tokens, minlength=len(self.masker.is_ordinary))
        word_starts = None
        if self.masker.whole_word:
            word_starts = self.store.word_starts.take(places, mode="clip")
            word_starts[specials] = 1

        indices = first_index + np.arange(len(plans))
        masked = self.masker.mask(tokens, lengths, word_starts, indices, seed=self.seed, epoch=0)
        counts = np.diff(np.searchsorted(masked.positions, offsets))
        positions = masked.positions - np.repeat(offsets[:-1], counts)
        segment_ids = self.template.segment_ids_flat(a_end - a_start, lengths)
        lists = {
            "tokens": (masked.tokens, lengths),
            "segment_ids": (segment_ids, lengths),
            "masked_lm_positions": (positions.astype(np.int32), counts),
            "masked_lm_labels": (masked.labels, counts),
        }
        if word_starts is not None:
            lists["word_starts"] = word_starts, lengths
        shown = masked.tokens[masked.positions]
        tally = Counter(
            instances=len(plans),
            random_pairs=int(is_random.sum()),
            targets=len(shown),
            masked=int(np.count_nonzero(shown == self.masker.mask_id)),
            unchanged=int(np.count_nonzero(shown == masked.labels)),
        )
        return Instances(lists, is_random.astype(bool), token_counts, tally)

"""Pretraining instances, cut out of the corpus by their planned spans, and masked."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from heedful.preprocessing.instances.masking import Masker
from heedful.preprocessing.instances.planner import PLANS_FILE, SPANS_WIDTH
from heedful.preprocessing.instances.store import TokenFiles
from heedful.preprocessing.storage.shards import Facts, Shard
from heedful.preprocessing.storage.split import SplitWriter, list_column, named_field, token_field
from heedful.preprocessing.tokenization.shared import SharedVocabulary
from heedful.preprocessing.utils.arrays import Array, offsets_of

_TOKENS_AT_ONCE = 2**16  # keeps the arrays of one batch in the processor's cache
_BATCHES_IN_A_SHARD = 32


def schema(whole_word: bool) -> pa.Schema:
    fields = [
        token_field("tokens"),
        pa.field("segment_ids", pa.list_(pa.int8())),
        named_field("is_random_next", pa.bool_(), ["IsNext", "NotNext"]),
        pa.field("masked_lm_positions", pa.list_(pa.int32())),
        token_field("masked_lm_labels"),
    ]
    return pa.schema([*fields, ("word_starts", pa.list_(pa.int8()))] if whole_word else fields)


class Order(NamedTuple):
    """The plans of one shard."""

    file: Path
    rows: range  # its step is the size of a batch
    first_index: int  # of its first record in the split, on which the masks depend


def orders_of(planned: Sequence[Shard], max_length: int) -> list[Order]:
    batch, orders, before = _TOKENS_AT_ONCE // max_length, [], 0
    for shard in planned:
        count, size = shard.facts["plans"], batch * _BATCHES_IN_A_SHARD
        for start in range(0, count, size):
            rows = range(start, min(count, start + size), batch)
            orders.append(Order(shard.folder / PLANS_FILE, rows, before + start))
        before += count
    return orders


@dataclass(frozen=True, kw_only=True)
class Builder:
    """Turns planned spans into records, of a pair of segments or of one. It runs in the workers."""

    split: str
    store: TokenFiles
    shared: SharedVocabulary
    mask_share: float
    whole_word: bool
    seed: int

    def __call__(self, folder: Path, order: Order) -> Facts:
        masker = Masker.create(self.shared.vocabulary, self.mask_share, self.whole_word)
        tally, token_counts = Counter[str](), np.zeros(len(masker.is_ordinary), np.int64)
        rows = order.rows
        plans = np.memmap(order.file, np.int64, mode="r").reshape(-1, SPANS_WIDTH)[: rows.stop]
        with closing(SplitWriter(folder / self.split, schema(self.whole_word))) as writer:
            for row in rows:
                batch = np.array(plans[row : row + rows.step])
                first_index = order.first_index + row - rows.start
                token_counts += self._write(writer, masker, batch, first_index, tally)
        (folder / "token_counts").write_bytes(token_counts.data)
        return {self.split: writer.length_counts.tolist(), "tally": tally}

    def _write(
        self, writer: SplitWriter, masker: Masker, plans: Array, first: int, tally: Counter[str]
    ) -> Array:
        """Gives the (V,) counts of tokens before masking. `tally` gets what the masks came to."""
        template = self.shared.vocabulary.template
        a_start, a_end, _, b_end, is_random = plans.T
        texts = 1 + int(b_end.any())
        starts, ends = plans.T[0:4:2][:texts], plans.T[1:4:2][:texts]  # (texts, N)
        ids, word_starts, found = self.store.read(starts.ravel(), (ends - starts).ravel())
        segments = zip(found.reshape(texts, -1), ends - starts, strict=True)
        tokens, lengths, places, specials = template.frame_flat(ids, *segments)
        offsets = offsets_of(lengths)
        token_counts = np.bincount(tokens, minlength=len(masker.is_ordinary))
        if word_starts is not None:
            word_starts = word_starts.take(places, mode="clip")
            word_starts[specials] = 1

        indices = first + np.arange(len(plans))
        masked = masker.mask(tokens, lengths, word_starts, indices, seed=self.seed, epoch=0)
        counts = np.diff(np.searchsorted(masked.positions, offsets))
        positions = masked.positions - np.repeat(offsets[:-1], counts)
        segment_ids = template.segment_ids_flat(a_end - a_start, lengths)
        columns = {
            "tokens": list_column(masked.tokens, lengths),
            "segment_ids": list_column(segment_ids, lengths),
            "masked_lm_positions": list_column(positions.astype(np.int32), counts),
            "masked_lm_labels": list_column(masked.labels, counts),
        }
        if word_starts is not None:
            columns["word_starts"] = list_column(word_starts, lengths)
        writer.write(columns | {"is_random_next": is_random.astype(bool)}, lengths)
        shown = masked.tokens[masked.positions]
        tally.update(
            instances=len(plans),
            random_pairs=int(is_random.sum()),
            targets=len(shown),
            masked=int(np.count_nonzero(shown == masker.mask_id)),
            unchanged=int(np.count_nonzero(shown == masked.labels)),
        )
        return token_counts

"""What using any BERT takes: batches of ids, and attention weights."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from heedful.pipeline.inference.search.engine import Alignment
from heedful.pipeline.model import Model, inferring
from heedful.pipeline.ops.encoder_input import EncoderInput
from heedful.pipeline.ops.filler import filler_for
from heedful.pipeline.ops.packed import Ints, Packed, starts_of, to_device
from heedful.pipeline.ops.threads import fit_threads
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.queries import Query, QuerySource, read_texts
from heedful.preprocessing.tokenization.windows import encode_starts, start_of

log = logging.getLogger(__name__)

CPU_TOKENS, GPU_TOKENS = 2_048, 32_768  # in a batch
_OUTPUTS_AT_ONCE = 1_000_000


class TextEncoder:
    """A BERT that reads a text or a pair, whatever its head."""

    def __init__(self, model: Model) -> None:
        self.model, self.bert, self.vocabulary = model, model.head.bert, model.vocabulary
        self.max_length = model.max_length
        self.cut = 0  # the texts that were, so far

    @property
    def most_at_once(self) -> int:
        """Records to ask for in one call, since each may get a number for each label."""
        return max(1, _OUTPUTS_AT_ONCE // len(self.model.labels or [None]))

    def read(self, source: QuerySource) -> Iterator[Query]:
        return read_texts(source.or_columns_of(self.model.settings), pairs=None)

    def encode(self, queries: Sequence[Query]) -> list[list[int]]:
        """The input for each query, or its first window."""
        found = encode_starts(self.vocabulary, [query.texts for query in queries], self.max_length)
        return [self.fit(query, *each) for query, each in zip(queries, found, strict=True)]

    def starts(self, query: Query) -> list[str]:
        return [start_of(text, self.max_length) for text in query.texts]

    def require_readable(self, query: Query) -> None:
        lacks_segment = (
            self.bert.config.segment_types == self.vocabulary.template.second_segment == 1
        )
        if not 1 <= (texts := len(query.texts)) <= (1 if lacks_segment else 2):
            raise InputError(f"{query.where} has {texts} texts, which this model cannot read.")

    def fit(self, query: Query, parts: list[list[int]], are_all: bool = True) -> list[int]:
        self.require_readable(query)
        ids, cut = self.vocabulary.template.fit(parts, self.max_length)
        size = f"{sum(map(len, parts)):,} tokens"
        if not are_all or self.starts(query) != query.texts:
            cut, size = True, f"{sum(map(len, query.texts)):,} characters"
        self.cut += cut
        if cut and query.where:
            log.warning(
                f"{query.where} has {size}, and is cut to the model's max_length of "
                f"{self.max_length:,}."
            )
        return ids

    def batches(
        self, sequences: Sequence[list[int]], marked: Sequence[Sequence[int]] | None = None
    ) -> Iterator[tuple[slice, EncoderInput]]:
        """The head's input, a few sequences at a time. It reads the `marked` positions of each."""
        device = self.model.device
        filler = filler_for(device, mixed=torch.is_autocast_enabled(device.type))
        for chosen, batch, segments in self._packed(sequences):
            rows = None if marked is None else _rows(batch, marked[chosen])
            yield chosen, to_device(self.model.head.inputs(batch, segments, rows, filler), device)

    @inferring
    def attention(self, ids: list[int]) -> Alignment:
        layers: list[Tensor] = []
        _, batch, segments = next(self._packed([ids]))
        self.bert(to_device(EncoderInput.of(batch, segments), self.model.device).recording(layers))
        tokens = self.vocabulary.tokens(ids)
        return Alignment(tokens, tokens, torch.stack(layers).float().cpu().numpy())

    def _packed(self, sequences: Sequence[list[int]]) -> Iterator[tuple[slice, Packed, Ints]]:
        """The sequences in order, a few at a time, with their segment ids."""
        lengths = np.array([len(ids) for ids in sequences], np.int64)
        budget = CPU_TOKENS if self.model.device.type == "cpu" else GPU_TOKENS
        _, firsts, counts = np.unique(starts_of(lengths) // budget, True, return_counts=True)
        for first, count in zip(firsts.tolist(), counts.tolist(), strict=True):
            fit_threads()
            chosen = sequences[first : first + count]
            segments = np.concatenate(list(map(self.vocabulary.template.segment_ids, chosen)))
            yield slice(first, first + count), Packed.from_lists(chosen), segments


def _rows(batch: Packed, positions: Sequence[Sequence[int]]) -> Ints:
    starts = starts_of(batch.lengths).tolist()
    rows = [start + at for start, each in zip(starts, positions, strict=True) for at in each]
    return np.array(rows, np.int64)

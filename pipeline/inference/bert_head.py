"""What using any BERT takes: batches of ids, sentence embeddings and attention weights."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from heedful.pipeline.inference.translator import Alignment
from heedful.pipeline.interchange.model import Model
from heedful.pipeline.networks.packed import Ints, Packed, as_indices, pad, starts_of
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.queries import Query, Source, read_texts
from heedful.preprocessing.tokenization.sequences import fitted, segment_ids

log = logging.getLogger(__name__)

CPU_TOKENS, GPU_TOKENS = 2_048, 32_768  # in a batch
POOLINGS = ("mean", "cls")

Prediction = dict[str, Any]


class Inputs(NamedTuple):
    packed: Packed
    segments: Tensor  # (T,)

    def rows(self, positions: Sequence[Sequence[int]]) -> Ints:
        """The rows of the batch at these positions of each sequence."""
        starts = starts_of(self.packed.lengths).tolist()
        rows = [start + at for start, each in zip(starts, positions, strict=True) for at in each]
        return np.array(rows, np.int64)


class Encoder:
    """A BERT that reads a text or a pair, whatever its head."""

    def __init__(self, model: Model) -> None:
        self.model, self.bert, self.vocabulary = model, model.bert, model.vocabulary
        self.max_length: int = model.settings["max_length"]

    def read(self, source: Source) -> Iterator[Query]:
        return read_texts(source.or_columns_of(self.model.settings), pairs=None)

    def encode(self, queries: Sequence[Query]) -> list[list[int]]:
        """The input for each query, or its first window."""
        return [self.fit(query, self.vocabulary.encode(query.texts)) for query in queries]

    def fit(self, query: Query, parts: list[list[int]]) -> list[int]:
        if not 1 <= len(parts) <= min(2, self.bert.segments.num_embeddings):
            raise InputError(f"{query.where} has {len(parts)} texts, which this model cannot read.")
        ids, cut = fitted(self.vocabulary, parts, self.max_length)
        if cut and query.where:
            log.warning(
                f"{query.where} has {sum(map(len, parts)):,} tokens, and is cut to the model's "
                f"max_length of {self.max_length:,}."
            )
        return ids

    def batches(self, sequences: Sequence[list[int]]) -> Iterator[tuple[slice, Inputs]]:
        """The sequences in order, a few at a time."""
        device = self.model.device
        lengths = np.array([len(ids) for ids in sequences], np.int64)
        numbers = starts_of(lengths) // (CPU_TOKENS if device.type == "cpu" else GPU_TOKENS)
        _, firsts, counts = np.unique(numbers, return_index=True, return_counts=True)
        for first, count in zip(firsts.tolist(), counts.tolist(), strict=True):
            chosen = slice(first, first + count)
            segments = np.concatenate([segment_ids(self.vocabulary, s) for s in sequences[chosen]])
            packed = Packed.from_lists(sequences[chosen]).to(device)
            yield chosen, Inputs(packed, as_indices(segments, device))

    @torch.no_grad()
    def embed(self, queries: Sequence[Query], pooling: str) -> Tensor:
        """(N, D): the mean of the final states, special tokens included, or that of [CLS]."""
        if pooling not in POOLINGS:
            raise InputError(f"pooling={pooling} is unknown. Choose from: {', '.join(POOLINGS)}.")
        vectors = torch.empty(len(queries), self.bert.width)
        for chosen, (packed, segments) in self.batches(self.encode(queries)):
            if pooling == "cls":
                vectors[chosen] = self.bert(packed, segments, starts_of(packed.lengths)).cpu()
            else:
                states, padding = pad(self.bert(packed, segments), packed.lengths)
                sums = states.masked_fill(padding[:, :, None], 0).sum(1)
                vectors[chosen] = (sums / (~padding).sum(1, keepdim=True)).cpu()
        return vectors

    @torch.no_grad()
    def attention(self, ids: list[int]) -> Alignment:
        layers: list[Tensor] = []
        _, inputs = next(self.batches([ids]))
        self.bert(*inputs, record=layers)
        tokens = self.vocabulary.tokens(ids)
        return Alignment(tokens, tokens, torch.stack(layers).float().cpu().numpy())


class Head(Encoder, ABC):
    @abstractmethod
    def predict(self, queries: Sequence[Query]) -> list[Prediction]:
        """One object of `heedful predict` for each query."""

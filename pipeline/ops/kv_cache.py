"""The keys and values that a decoder layer keeps between the steps of a search.

They have the weights' type under autocast too, since each step's matmuls have a new shape.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from heedful.pipeline.ops.attention import attention_weights
from heedful.pipeline.ops.dropout import Dropout

Project = Callable[[Tensor], list[Tensor]]  # rows to their (..., H, d) keys and values


class KVCache(Protocol):
    def update(self, project: Project, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Take in what is new of `memory`, and give all keys and values, for the cache's layout."""


@dataclass
class SelfAttentionCache:
    """Every token tried, by all hypotheses of a search. Each is written once and never moved."""

    keys: Tensor  # (capacity, d), a row for each head of each token
    values: Tensor
    used: int = 0

    @torch.no_grad()
    def update(self, project: Project, memory: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = (each.flatten(0, -2) for each in project(memory))
        self.keys, self.values = self._with(self.keys, keys), self._with(self.values, values)
        self.used += len(keys)
        return self.keys, self.values

    def _with(self, rows: Tensor, new: Tensor) -> Tensor:
        end = self.used + len(new)
        if len(rows) < end:
            earlier, rows = rows[: self.used], rows.new_empty(2 * end, rows.size(1))
            rows[: self.used] = earlier
        rows[self.used : end] = new
        return rows


class BeamLayout(NamedTuple):
    """A hypothesis sees its own tokens in a `SelfAttentionCache`, so only indices are reordered."""

    beam_indices: Tensor  # (B, K, H, tokens so far) rows of the cache

    @property
    def length(self) -> int:
        return self.beam_indices.size(-1)

    def extended(self, cache: SelfAttentionCache) -> "BeamLayout":
        """With the rows that the cache's next update will write."""
        shape = self.beam_indices.shape[:-1]
        rows = torch.arange(cache.used, cache.used + shape.numel(), device=cache.keys.device)
        return BeamLayout(torch.cat([self.beam_indices, rows.view(*shape, 1)], -1))

    def select(self, sentences: Tensor, parents: Tensor) -> "BeamLayout":
        return BeamLayout(self.beam_indices[sentences[:, None], parents])

    def attend(self, query: Tensor, key: Tensor, value: Tensor, dropout: Dropout) -> Tensor:
        rows = self.beam_indices.flatten(0, 2)
        with torch.autocast(query.device.type, enabled=False):
            q, k = query.flatten(0, 2)[:, None].to(key.dtype), nn.functional.embedding(rows, key)
            weights = attention_weights(q, k, q.new_zeros(()))[:, 0]
            # A bag is a weighted sum of rows, with no copy of them in between.
            heads = nn.functional.embedding_bag(rows, value, mode="sum", per_sample_weights=weights)
        return heads.view_as(query)


class CrossAttentionCache(NamedTuple):
    """The source's keys and values, projected once. A sentence's K hypotheses share them."""

    keys: Tensor  # (B, H, d, S), in this order because small matmuls are faster so
    values: Tensor  # (B, H, S, d)

    @classmethod
    def of(cls, project: Project, memory: Tensor) -> "CrossAttentionCache":
        """From the padded (B, S, D) source."""
        keys, values = (each.type_as(memory) for each in project(memory))
        return cls(keys.permute(0, 2, 3, 1).contiguous(), values.transpose(1, 2).contiguous())

    def select(self, sentences: Tensor) -> "CrossAttentionCache":
        return CrossAttentionCache(*(each.index_select(0, sentences) for each in self))

    def update(self, project: Project, memory: Tensor) -> tuple[Tensor, Tensor]:
        return self.keys.mT, self.values


class SourceLayout(NamedTuple):
    """(B, K, H, d) queries see the real tokens of their sentence in a `CrossAttentionCache`."""

    bias: Tensor  # (B, H, 1, S), -inf at padding

    @classmethod
    def of(cls, padding: Tensor, heads: int) -> "SourceLayout":
        return cls(torch.where(padding, -torch.inf, 0)[:, None, None].repeat(1, heads, 1, 1))

    def select(self, sentences: Tensor) -> "SourceLayout":
        return SourceLayout(self.bias.index_select(0, sentences))

    def attend(self, query: Tensor, key: Tensor, value: Tensor, dropout: Dropout) -> Tensor:
        by_head = query.transpose(1, 2).to(key.dtype)
        q, k, v, bias = (each.flatten(0, 1) for each in (by_head, key, value, self.bias))
        with torch.autocast(query.device.type, enabled=False):
            heads = attention_weights(q, k, bias) @ v
        return heads.view(by_head.shape).transpose(1, 2)

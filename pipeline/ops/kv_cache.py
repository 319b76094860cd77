"""The keys and values that a decoder layer keeps between the steps of a search.

They have the weights' type under autocast too, since each step's matmuls have a new shape.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from heedful.pipeline.ops.attention import attention_weights
from heedful.pipeline.ops.dropout import Dropout
from heedful.pipeline.ops.packed import Bounds, pad

Project = Callable[[Tensor], list[Tensor]]  # rows to their (..., H, d) keys and values
SOURCE_MULTIPLE = 8  # of the padded source's length, at which small matmuls are fastest


class KVCache(NamedTuple):
    """Allocated once for a search. What is written is never moved."""

    keys: Tensor  # in the order that the cache's layout reads
    values: Tensor
    next_rows: Tensor | slice | None = None  # of the next tokens. The source's cache takes none.

    def update(self, project: Project, memory: Tensor) -> tuple[Tensor, Tensor]:
        if self.next_rows is not None:
            for rows, new in zip((self.keys, self.values), project(memory), strict=True):
                rows[self.next_rows] = new.detach().view(-1, rows.size(1)).to(rows.dtype)
        return self.keys, self.values


class Ancestors(NamedTuple):
    """Which rows of the caches hold each hypothesis's tokens. Only these are reordered."""

    rows: Tensor  # (limit, B, K), and 0 from the position on
    position: Tensor  # (1,) that of the next token
    hypotheses: int  # the most that there are at one position
    known_position: int | None  # on the host. A CUDA graph would freeze it, and so has none.

    @classmethod
    def none_yet(
        cls, sentences: int, beam: int, limit: int, device: torch.device, static: bool
    ) -> "Ancestors":
        rows = torch.zeros(limit, sentences, 1, dtype=torch.int64, device=device)
        return cls(rows, rows.new_zeros(1), sentences * beam, None if static else 0)

    def new_cache(self, like: Tensor) -> KVCache:
        """A row for each token that the search may try."""
        shape = len(self.rows) * self.hypotheses, like.size(-1)
        return KVCache(like.new_empty(shape), like.new_empty(shape))

    def extended(self) -> tuple["Ancestors", Tensor | slice]:
        """With one more token for each hypothesis, and the (B * K,) rows of those."""
        rows, position, hypotheses, known = self
        new = position * hypotheses + torch.arange(rows[0].numel(), device=rows.device)
        rows = rows.index_copy(0, position, new.view_as(rows[:1]))
        if known is None:
            return Ancestors(rows, position + 1, hypotheses, None), new
        first = known * hypotheses  # a slice is quicker to write to
        return Ancestors(rows, position + 1, hypotheses, known + 1), slice(first, first + len(new))

    def select(self, sentences: Tensor, parents: Tensor) -> "Ancestors":
        chosen = (sentences[:, None] * self.rows.size(2) + parents).flatten()
        rows = self.rows.flatten(1).index_select(1, chosen)
        return self._replace(rows=rows.unflatten(1, parents.shape))


class BeamLayout(NamedTuple):
    """(B, K, H, d) queries see their own ancestors in a cache of (rows, H * d)."""

    rows: Tensor  # (L, B * K)
    head_rows: Tensor  # (B * K * H, L) of the same cache, seen as (rows * H, d)
    bias: Tensor  # (L, 1), -inf from the position on

    @classmethod
    def of(cls, ancestors: Ancestors, heads: int) -> "BeamLayout":
        rows = ancestors.rows[: ancestors.known_position].flatten(1)
        places, head = (torch.arange(n, device=rows.device)[:, None] for n in (len(rows), heads))
        head_rows = (rows.T.contiguous()[:, None] * heads + head).flatten(0, 1)
        return cls(rows, head_rows, torch.where(places < ancestors.position, 0, -torch.inf))

    def attend(self, query: Tensor, key: Tensor, value: Tensor, dropout: Dropout) -> Tensor:
        head_width = query.size(-1)
        with torch.autocast(query.device.type, enabled=False):
            # Thousands of tiny matmuls would be slower than these products and their sums.
            products = nn.functional.embedding(self.rows, key).mul_(query.view(-1, key.size(1)))
            scores = products.view(-1, head_width) @ key.new_full([head_width], head_width**-0.5)
            weights = scores.view(len(self.rows), -1).add_(self.bias).softmax(0)  # (L, B * K * H)
            # A bag is a weighted sum of rows, with no copy of them in between.
            heads = nn.functional.embedding_bag(
                self.head_rows,
                value.view(-1, head_width),
                mode="sum",
                per_sample_weights=weights.T,
            )
        return heads.view_as(query)


class SourceLayout(NamedTuple):
    """(B, K, H, d) queries see the real tokens of their sentence, which its hypotheses share."""

    bias: Tensor  # (B, H, 1, S), -inf at padding

    @classmethod
    def with_caches(
        cls, memory: Tensor, bounds: Bounds, projections: list[Project]
    ) -> tuple["SourceLayout", tuple[KVCache, ...]]:
        """From the packed source. Keys are (B, H, d, S), and values (B, H, S, d)."""
        longest = bounds.max_length + -bounds.max_length % SOURCE_MULTIPLE
        caches = []
        for project in projections:
            (keys, padding), (values, _) = (
                pad(each.type_as(memory), bounds._replace(max_length=longest))
                for each in project(memory)
            )
            keys, values = keys.permute(0, 2, 3, 1), values.transpose(1, 2)
            caches.append(KVCache(keys.contiguous(), values.contiguous()))
        bias = torch.where(padding, -torch.inf, 0)[:, None, None].repeat(1, keys.size(1), 1, 1)
        return cls(bias), tuple(caches)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, dropout: Dropout) -> Tensor:
        by_head = query.transpose(1, 2).to(key.dtype)
        q, k, v, bias = (each.flatten(0, 1) for each in (by_head, key, value, self.bias))
        with torch.autocast(query.device.type, enabled=False):
            heads = attention_weights(q, k.mT, bias) @ v
        return heads.view(by_head.shape).transpose(1, 2)

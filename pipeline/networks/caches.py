"""The keys and values that a decoder layer keeps between the steps of a search.

They have the weights' type under autocast too, since each step's products have a new shape.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from heedful.pipeline.networks.kernels import softmax


class Source(NamedTuple):
    """The K hypotheses of a sentence share one copy."""

    keys: Tensor  # (B, H, D / H, S), in this order because small products are faster so
    values: Tensor  # (B, H, S, D / H)
    bias: Tensor  # (B, H, 1, S), -inf at padding

    @classmethod
    def of(cls, keys: Tensor, values: Tensor, padding: Tensor) -> "Source":
        """From (B, S, H, D / H) keys and values."""
        keys, values = keys.permute(0, 2, 3, 1).contiguous(), values.transpose(1, 2).contiguous()
        bias = torch.zeros_like(keys[:, :, :1]).masked_fill_(padding[:, None, None], -torch.inf)
        return cls(keys, values, bias)

    def select(self, sentences: Tensor) -> "Source":
        return Source(*(part.index_select(0, sentences) for part in self))

    def attend(self, queries: Tensor) -> Tensor:
        """Map (B, K, H, D / H) queries to the same shape."""
        keys, values, bias = (part.flatten(0, 1) for part in self)
        with torch.autocast(queries.device.type, enabled=False):
            by_head = queries.transpose(1, 2).flatten(0, 1).to(keys.dtype)
            scores = torch.baddbmm(bias, by_head, keys, alpha=queries.size(-1) ** -0.5)
            mixed = softmax(scores) @ values
        return mixed.view(len(queries), -1, *mixed.shape[1:]).transpose(1, 2)


@dataclass
class Past:
    """Every token tried, by all states of a search. A hypothesis is a path through its rows."""

    keys: Tensor  # (room, D / H), a row for each head of each token
    values: Tensor
    used: int = 0

    @torch.no_grad()
    def extend(self, keys: Tensor, values: Tensor) -> None:
        self.keys, self.values = self._with(self.keys, keys), self._with(self.values, values)
        self.used += len(keys)

    def _with(self, table: Tensor, new: Tensor) -> Tensor:
        end = self.used + len(new)
        if len(table) < end:
            earlier, table = table[: self.used], table.new_empty(2 * end, table.size(1))
            table[: self.used] = earlier
        table[self.used : end] = new
        return table

    def attend(self, queries: Tensor, paths: Tensor) -> Tensor:
        """Let each of the (N, D / H) queries attend to its (N, length) rows."""
        with torch.autocast(queries.device.type, enabled=False):
            scaled = queries.to(self.keys.dtype) * queries.size(1) ** -0.5
            scores = torch.bmm(scaled[:, None], nn.functional.embedding(paths, self.keys).mT)
            return nn.functional.embedding_bag(
                paths, self.values, mode="sum", per_sample_weights=softmax(scores[:, 0])
            )

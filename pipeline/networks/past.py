"""What a decoder layer remembers of the tokens that a search has tried.

Hypotheses share their beginnings. So a token's key and value are written once and never move, and
a hypothesis is a path: the rows of its tokens.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from pipeline.networks.kernels import softmax


class Past(NamedTuple):
    keys: Tensor  # (room, D / H), a row for each head of each token
    values: Tensor
    used: int = 0

    @torch.no_grad()
    def extended(self, keys: Tensor, values: Tensor) -> "Past":
        used, tables = self.used + len(keys), []
        for table, new in (self.keys, keys), (self.values, values):
            if len(table) < used:
                earlier, table = table[: self.used], table.new_empty(2 * used, table.size(1))
                table[: self.used] = earlier
            table[self.used : used] = new
            tables.append(table)
        return Past(tables[0], tables[1], used)

    def attend(self, queries: Tensor, paths: Tensor) -> Tensor:
        """Let each of the (N, D / H) queries attend to its (N, length) rows."""
        with torch.autocast(queries.device.type, enabled=False):  # each step has a new shape
            scaled = queries.to(self.keys.dtype) * queries.size(1) ** -0.5
            scores = torch.bmm(scaled[:, None], nn.functional.embedding(paths, self.keys).mT)
            return nn.functional.embedding_bag(
                paths, self.values, mode="sum", per_sample_weights=softmax(scores[:, 0])
            )

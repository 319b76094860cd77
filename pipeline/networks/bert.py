"""The BERT encoder of Devlin et al. (2019)."""

import numpy as np
import torch
from torch import Tensor, nn

from heedful.pipeline.networks.blocks import BlockShape, EncoderBlock
from heedful.pipeline.networks.dropout import Dropout
from heedful.pipeline.networks.layout import Layout
from heedful.pipeline.networks.packed import Ints, Packed, as_indices
from heedful.pipeline.networks.precision import ROUND_TOKENS, rounded_up

DEVIATION = 0.02
LOCAL_FREQUENCIES = 16
LOCAL_AMPLITUDE = 0.05


def init_as_published(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            nn.init.trunc_normal_(module.weight, std=DEVIATION, a=-2 * DEVIATION, b=2 * DEVIATION)
        if isinstance(module, nn.Linear):
            nn.init.zeros_(module.bias)


class Bert(nn.Module):
    def __init__(
        self,
        *,
        vocab_size: int,
        width: int,
        heads: int,
        feed_forward: int,
        layers: int,
        max_positions: int = 512,
        segment_types: int = 2,
        dropout: float = 0.1,
        norm_epsilon: float = 1e-12,
        start: str = "paper",
    ) -> None:
        super().__init__()
        if start not in ("local", "paper"):
            raise ValueError(f"start must be local or paper, not {start!r}")
        shape = BlockShape(
            width=width,
            heads=heads,
            feed_forward=feed_forward,
            activation=nn.GELU,
            dropout=dropout,
            attention_dropout=dropout,
            pre_norm=False,
            norm_epsilon=norm_epsilon,
        )
        self.width, self.heads = width, heads
        self.words = nn.Embedding(vocab_size, width)
        self.positions = nn.Embedding(max_positions, width)
        self.segments = nn.Embedding(segment_types, width)
        self.norm = nn.LayerNorm(width, eps=norm_epsilon)
        self.dropout = Dropout(dropout)
        self.blocks = nn.ModuleList(EncoderBlock(shape) for _ in range(layers))
        init_as_published(self)
        if start == "local":
            self._start_local()

    def forward(
        self,
        batch: Packed,
        segments: Tensor,
        rows: Ints | None = None,
        record: list[Tensor] | None = None,
    ) -> Tensor:
        """The (T, D) final states, or those of `rows` alone, in that order.

        A head reads few rows, so the last layer runs queries and feed-forward on those only.
        """
        # Added in the order of the published code, since rounding grows through the layers.
        x = self.words(batch.tokens) + self.segments(segments) + self.positions(batch.positions)
        states: Tensor = self.dropout(self.norm(x))
        lengths = (rounded_up(batch) if record is None else batch).lengths
        if filler := int(lengths.sum()) - len(x):
            states = nn.functional.pad(states, (0, 0, 0, filler))
        layout = Layout(lengths, lengths, self.heads, x.device, record=record)
        *lower, last = self.blocks
        for block in lower:
            states = block(states, layout)
        if rows is None:
            final: Tensor = last(states, layout)
            return final[: len(x)]
        ascending, asked = np.unique(rows, return_inverse=True)
        if filler and len(ascending):  # the last layer's shapes are to be round as well
            ascending = np.pad(ascending, (0, -len(ascending) % ROUND_TOKENS), "edge")
        counts = np.diff(np.searchsorted(ascending, np.cumsum(lengths)), prepend=0)
        layout = Layout(counts, lengths, self.heads, x.device)
        final = last(states, layout, as_indices(ascending, x.device))
        return torch.index_select(final, 0, as_indices(asked, x.device))

    @torch.no_grad()
    def _start_local(self) -> None:
        """Start each head looking at a neighbour: 1 left, 1 right, 2 left, and so on.

        Position p begins as (cos wp, sin wp) for a few frequencies w. A key copies those channels
        and a query turns them by w * offset, so their product peaks at p + offset. From the paper's
        start a small BERT takes many passes to find out that neighbours matter.
        """
        head_width = self.width // self.heads
        count = min(LOCAL_FREQUENCIES, head_width // 2)
        frequencies = torch.from_numpy(np.geomspace(0.15, 3, count)).float()
        angles = torch.arange(self.positions.num_embeddings)[:, None] * frequencies
        self.positions.weight.zero_()
        waves = torch.stack([angles.cos(), angles.sin()], -1).flatten(1)
        self.positions.weight[:, : 2 * count] = LOCAL_AMPLITUDE * waves
        for head in range(self.heads):
            turn = frequencies * (head // 2 + 1) * (1 if head % 2 else -1)
            rotations = torch.stack([turn.cos(), -turn.sin(), turn.sin(), turn.cos()], -1)
            rows = slice(head * head_width, head * head_width + 2 * count)
            for block in self.blocks:
                assert isinstance(block, EncoderBlock)
                attention = block.attention
                attention.key.weight[rows, : 2 * count] = torch.eye(2 * count)
                attention.query.weight[rows, : 2 * count] = torch.block_diag(
                    *rotations.view(count, 2, 2)
                )

"""An initialisation in which each head looks at a neighbour: 1 left, 1 right, 2 left, and so on.

From the paper's, a small BERT takes many epochs to find out that neighbours matter.
"""

import math

import torch
from torch import nn

from heedful.pipeline.networks.transformer import MultiHeadAttention

FREQUENCIES, SLOWEST, FASTEST = 16, 0.15, 3
AMPLITUDE = 0.05


@torch.no_grad()
def init_locally(positions: nn.Embedding, blocks: nn.Module, heads: int) -> None:
    """Position p begins as (cos wp, sin wp) for a few frequencies w.

    A key copies those channels and a query rotates them by w * offset, so their product peaks at
    p + offset.
    """
    head_width = positions.embedding_dim // heads
    count = min(FREQUENCIES, head_width // 2)
    ends = math.log10(SLOWEST), math.log10(FASTEST)
    frequencies = torch.logspace(*ends, count, dtype=torch.float64).float()
    angles = torch.arange(positions.num_embeddings)[:, None] * frequencies
    waves = torch.stack([angles.cos(), angles.sin()], -1).flatten(1)
    positions.weight.zero_()
    positions.weight[:, : 2 * count] = AMPLITUDE * waves
    for head in range(heads):
        turn = frequencies * (head // 2 + 1) * (1 if head % 2 else -1)
        rotations = torch.stack([turn.cos(), -turn.sin(), turn.sin(), turn.cos()], -1)
        channels = slice(head * head_width, head * head_width + 2 * count), slice(2 * count)
        for attention in blocks.modules():
            if isinstance(attention, MultiHeadAttention):
                attention.key.weight[channels] = torch.eye(2 * count)
                attention.query.weight[channels] = torch.block_diag(*rotations.view(count, 2, 2))

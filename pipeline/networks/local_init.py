"""An initialisation in which each head looks at a neighbour: 1 left, 1 right, 2 left, and so on.

From the paper's, a small BERT takes many epochs to find out that neighbours matter.
"""

import math

import torch
from torch import Tensor, nn

from heedful.pipeline.networks.transformer import MultiHeadAttention

FREQUENCIES, SLOWEST, FASTEST = 16, 0.15, 3
AMPLITUDE = 0.05
LOCAL_CHANNEL = 3  # the constant channel of a rotary network, in deviations of the others
ROTARY_PEAK = 8  # the score of the neighbour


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
        turn = frequencies * _offset(head)
        rotations = torch.stack([turn.cos(), -turn.sin(), turn.sin(), turn.cos()], -1)
        channels = slice(head * head_width, head * head_width + 2 * count), slice(2 * count)
        for attention in blocks.modules():
            if isinstance(attention, MultiHeadAttention):
                attention.key.weight[channels] = torch.eye(2 * count)
                attention.query.weight[channels] = torch.block_diag(*rotations.view(count, 2, 2))


def init_rotary_locally(column: Tensor, frequencies: Tensor, heads: int) -> None:
    """`column` is what W_Q, W_K and W_V make of the constant channel.

    In each fast pair of channels the key starts at angle 0 and the query at w * offset. Rotation
    adds w * p to each, so their product peaks at p + offset.
    """
    fast = frequencies[frequencies >= SLOWEST]
    size = (ROTARY_PEAK * (2 * len(frequencies)) ** 0.5 / len(fast)) ** 0.5 / LOCAL_CHANNEL
    queries, keys, _ = column.view(3, heads, 2, -1)[..., : len(fast)]
    keys[:, 0], keys[:, 1] = size, 0
    for head, query in enumerate(queries):
        turn = fast * _offset(head)
        query[0], query[1] = size * turn.cos(), size * turn.sin()


def _offset(head: int) -> int:
    return (head // 2 + 1) * (1 if head % 2 else -1)

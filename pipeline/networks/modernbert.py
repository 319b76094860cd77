"""The ModernBERT encoder of Warner et al. (2024). No layer and no norm has a bias."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

from heedful.pipeline.networks.bert import BertConfig, Encoder, init_as_published
from heedful.pipeline.networks.local_init import LOCAL_CHANNEL, init_rotary_locally
from heedful.pipeline.ops.attention import EncoderLayout
from heedful.pipeline.ops.dropout import Dropout
from heedful.pipeline.ops.encoder_input import EncoderInput, Rows
from heedful.pipeline.ops.norm import normed_for_matmuls
from heedful.pipeline.ops.precision import casts_weights_together, for_matmuls, in_parts
from heedful.pipeline.ops.rotary import rotated
from heedful.pipeline.schema import Count, NotNegative, Range


@dataclass(frozen=True, kw_only=True)
class ModernBertConfig(BertConfig):
    learns_next_sentence: ClassVar[bool] = False
    extra_masking: ClassVar[float] = 2
    has_biases: ClassVar[bool] = False
    transforms_for_every_task: ClassVar[bool] = True

    max_positions: Count = 8_192
    segment_types: Annotated[int, Range(0, 0)] = 0
    norm_epsilon: NotNegative = 1e-5
    window: Annotated[int, Range(2)] = 128  # a local layer sees half of it on each side
    global_every: Count = 3  # layers, from the first
    global_theta: Annotated[float, Range(1)] = 160_000.0
    local_theta: Annotated[float, Range(1)] = 10_000.0
    pooling: Literal["cls", "mean"] = "mean"  # of a text, for its class

    @property
    def pools_by_mean(self) -> bool:
        return self.pooling == "mean"


class Rotation(NamedTuple):
    """Su et al. (2021): at position p, channels i and i + d / 2 turn by p / theta^(2i / d)."""

    cos: Tensor  # (T, 1, d)
    signed_sin: Tensor

    @classmethod
    def of(cls, positions: Tensor, head_width: int, theta: float) -> "Rotation":
        angles = positions[:, None, None] * frequencies(head_width, theta, positions.device)
        cos, sin = angles.cos(), angles.sin()
        return cls(for_matmuls(torch.cat([cos, cos], -1)), for_matmuls(torch.cat([-sin, sin], -1)))

    def __call__(self, x: Tensor) -> Tensor:
        return rotated(x, self.cos, self.signed_sin)


def frequencies(head_width: int, theta: float, device: torch.device | None = None) -> Tensor:
    """(d / 2,), always in fp32: far positions need the digits."""
    halves = torch.arange(0, head_width, 2, dtype=torch.float32, device=device)
    turns: Tensor = 1 / theta ** (halves / head_width)
    return turns


class RotaryAttention(nn.Module):
    """Self-attention whose queries and keys are turned by their positions."""

    def __init__(self, config: ModernBertConfig, is_global: bool) -> None:
        super().__init__()
        self.heads, self.reach = config.heads, None if is_global else config.window // 2
        self.project = nn.Linear(config.width, 3 * config.width, bias=False)  # W_Q, W_K and W_V
        self.output = nn.Linear(config.width, config.width, bias=False)
        self.of_weights = Dropout(0)

    def forward(
        self, x: Tensor, rotate: Rotation, layout: EncoderLayout, rows: Rows | None
    ) -> Tensor:
        width = x.size(-1)
        parts = in_parts(x, self.project, 2 * width, width)
        queries_and_keys, value = (each.unflatten(-1, (-1, width // self.heads)) for each in parts)
        query, key = rotate(queries_and_keys).chunk(2, -2)  # (..., H, d)
        if rows is not None and self.reach is None:
            query = query.index_select(0, rows.ascending)
            heads = rows.layout.attend(query, key, value, self.of_weights)
        else:
            heads = layout.within(self.reach).attend(query, key, value, self.of_weights)
            heads = heads if rows is None else heads.index_select(0, rows.ascending)
        output: Tensor = self.output(heads.flatten(-2))
        return output


class GatedFeedForward(nn.Module):
    """Shazeer (2020): GeGLU(x) = (gelu(x W) * x V) W2."""

    def __init__(self, config: ModernBertConfig) -> None:
        super().__init__()
        self.expand = nn.Linear(config.width, 2 * config.feed_forward, bias=False)  # W and V
        self.contract = nn.Linear(config.feed_forward, config.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        hidden, gate = in_parts(x, self.expand, *[self.contract.in_features] * 2)
        output: Tensor = self.contract(nn.functional.gelu(hidden) * gate)
        return output


class ModernBlock(nn.Module):
    """x + dropout(attention(norm(x))), then x + GeGLU(norm(x))."""

    def __init__(self, config: ModernBertConfig, layer: int) -> None:
        super().__init__()
        is_global = layer % config.global_every == 0
        self.theta = config.global_theta if is_global else config.local_theta
        # The embeddings have just been normalised.
        self.attention_norm = config.norm() if layer else nn.Identity()
        self.attention = RotaryAttention(config, is_global)
        self.dropout = Dropout(config.dropout)
        self.feed_forward_norm = config.norm()
        self.feed_forward = GatedFeedForward(config)

    @casts_weights_together
    def forward(
        self, x: Tensor, rotate: Rotation, layout: EncoderLayout, rows: Rows | None
    ) -> Tensor:
        """Map (T, D) to (T, D). With `rows`, compute only those rows: the rest serve as keys."""
        attended = self.attention(normed_for_matmuls(self.attention_norm, x), rotate, layout, rows)
        x = self.dropout.added(x if rows is None else x.index_select(0, rows.ascending), attended)
        return torch.add(x, self.feed_forward(normed_for_matmuls(self.feed_forward_norm, x)))


class ModernBert(Encoder):
    """Section 2.1: x = norm(word embeddings), then L blocks, global or local, and a norm."""

    config: ModernBertConfig

    def __init__(self, config: ModernBertConfig) -> None:
        super().__init__(config)
        if config.width % (2 * config.heads):
            raise ValueError(
                f"width ({config.width}) must be an even multiple of heads ({config.heads})"
            )
        self.norm = config.norm()
        blocks = [ModernBlock(config, layer) for layer in range(config.layers)]
        self.blocks = nn.ModuleList(blocks)
        self.final_norm = config.norm()
        self._thetas = sorted({block.theta for block in blocks})
        init_as_published(self)
        with torch.no_grad():
            for block in blocks:  # so that their sum starts as large as one would be
                block.attention.output.weight /= (2 * config.layers) ** 0.5
                block.feed_forward.contract.weight /= (2 * config.layers) ** 0.5
            if config.start == "local":
                self._look_at_neighbours(blocks)

    def forward(self, inputs: EncoderInput) -> Tensor:
        tokens, _, positions, layout, _, rows, _ = inputs
        rotations = {each: Rotation.of(positions, self._head_width, each) for each in self._thetas}
        x = self.norm(self.words(tokens))
        for layer, block in enumerate(self.blocks):
            assert isinstance(block, ModernBlock)
            wanted = rows if layer == self.config.layers - 1 else None
            x = block(x, rotations[block.theta], layout, wanted)
        final: Tensor = self.final_norm(x)
        return final if rows is None else final.index_select(0, rows.order)

    @property
    def _head_width(self) -> int:
        return self.config.width // self.config.heads

    def _look_at_neighbours(self, blocks: list[ModernBlock]) -> None:
        """Channel 0 starts the same in every word, and so serves as a bias."""
        deviation = self.config.width**-0.5  # large enough to outlast the first steps
        self.words.weight.normal_(std=deviation)
        self.words.weight[:, 0] = LOCAL_CHANNEL * deviation
        for block in blocks:
            turns = frequencies(self._head_width, block.theta)
            init_rotary_locally(block.attention.project.weight[:, 0], turns, self.config.heads)

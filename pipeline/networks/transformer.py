"""The Transformer of Vaswani et al. (2017), "Attention is all you need"."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from heedful.pipeline.networks.config import transformer_activation_bytes
from heedful.pipeline.networks.seq2seq import Seq2Seq, TranslatorConfig
from heedful.pipeline.ops.attention import Layout, PackedLayout
from heedful.pipeline.ops.dropout import Dropout
from heedful.pipeline.ops.kv_cache import Ancestors, BeamLayout, KVCache, SourceLayout
from heedful.pipeline.ops.norm import added_and_normed, normed_for_matmuls, sum_for_matmuls
from heedful.pipeline.ops.packed import Packed, map_tensors
from heedful.pipeline.ops.precision import casts_weights_together, for_matmuls, side_by_side
from heedful.pipeline.schema import Count

_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": partial(nn.ReLU, inplace=True),
    "swish": nn.SiLU,
    "gelu": nn.GELU,
}


@dataclass(frozen=True, kw_only=True)
class TransformerConfig(TranslatorConfig):
    heads: Count
    feed_forward: Count
    encoder_layers: Count
    decoder_layers: Count
    pre_norm: bool = True
    tied: bool = True
    # Where Marian's models may differ from the paper.
    activation: Literal["relu", "swish", "gelu"] = "relu"
    sines_first: bool = False
    scaled_embeddings: bool = True

    @property
    def activation_bytes(self) -> int:
        return transformer_activation_bytes(self.encoder_layers + self.decoder_layers, self.width)


@dataclass(frozen=True, kw_only=True)
class BlockConfig:
    width: int
    heads: int
    feed_forward: int
    activation: Callable[[], nn.Module]
    dropout: float
    attention_dropout: float
    pre_norm: bool
    norm_epsilon: float

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")


class MultiHeadAttention(nn.Module):
    """Section 3.2: concat(head_1, ..., head_H) W_O, where head_i = softmax(Q_i K_i' / sqrt(d)) V_i.

    Q = x W_Q, K = memory W_K and V = memory W_V, each split into H heads of width d.
    """

    def __init__(self, config: BlockConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.query = nn.Linear(config.width, config.width)
        self.key = nn.Linear(config.width, config.width)
        self.value = nn.Linear(config.width, config.width)
        self.output = nn.Linear(config.width, config.width)
        self.dropout = Dropout(config.attention_dropout)

    def forward(
        self, x: Tensor, memory: Tensor, layout: Layout, cache: KVCache | None = None
    ) -> Tensor:
        """Let the (..., D) rows of `x` attend to those of `memory` that the layout shows them."""
        if memory is x and cache is None:
            query, key, value = self._project(x, self.query, self.key, self.value)
        else:
            (query,) = self._project(x, self.query)
            key, value = (
                cache.update(self.keys_and_values, memory)
                if cache
                else self.keys_and_values(memory)
            )
        heads = layout.attend(query, key, value, self.dropout)  # (..., H, d)
        output: Tensor = self.output(heads.flatten(-2))
        return output

    def keys_and_values(self, memory: Tensor) -> list[Tensor]:
        return self._project(memory, self.key, self.value)

    def _project(self, x: Tensor, *layers: nn.Linear) -> list[Tensor]:
        shape = *x.shape[:-1], self.heads, x.size(-1) // self.heads
        return [each.view(shape) for each in side_by_side(x, *layers)]


class FeedForward(nn.Module):
    """Equation 2: FFN(x) = activation(x W1 + b1) W2 + b2."""

    def __init__(self, config: BlockConfig) -> None:
        super().__init__()
        self.expand = nn.Linear(config.width, config.feed_forward)
        self.activation = config.activation()
        self.contract = nn.Linear(config.feed_forward, config.width)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.contract(self.activation(self.expand(x)))
        return output


class Residual(nn.Module):
    """Section 3.1: norm(x + dropout(f(x))), or with pre-norm x + dropout(f(norm(x)))."""

    def __init__(self, config: BlockConfig) -> None:
        super().__init__()
        self.pre_norm = config.pre_norm
        self.norm = nn.LayerNorm(config.width, eps=config.norm_epsilon)
        self.dropout = Dropout(config.dropout)

    def before(self, x: Tensor) -> Tensor:
        """The sublayer's input."""
        return normed_for_matmuls(self.norm, x) if self.pre_norm else sum_for_matmuls(x)

    def after(self, x: Tensor, sublayer_output: Tensor) -> Tensor:
        if self.pre_norm:
            return self.dropout.added(x, sublayer_output)
        return added_and_normed(self.norm, x, sublayer_output, self.dropout)


class EncoderBlock(nn.Module):
    """Self-attention, then the feed-forward network."""

    def __init__(self, config: BlockConfig) -> None:
        super().__init__()
        self.attention, self.around_attention = MultiHeadAttention(config), Residual(config)
        self.feed_forward, self.around_feed_forward = FeedForward(config), Residual(config)

    @casts_weights_together
    def forward(self, x: Tensor, layout: Layout, rows: Tensor | None = None) -> Tensor:
        """Map (T, D) to (T, D). With `rows`, compute only those rows: the rest serve as keys."""
        query = memory = self.around_attention.before(x)
        if rows is not None:
            x, query = x.index_select(0, rows), query.index_select(0, rows)
        x = self.around_attention.after(x, self.attention(query, memory, layout))
        hidden = self.around_feed_forward.before(x)
        return self.around_feed_forward.after(x, self.feed_forward(hidden))


class DecoderBlock(nn.Module):
    """Self-attention to the left, attention to the encoder's output, the feed-forward network."""

    def __init__(self, config: BlockConfig) -> None:
        super().__init__()
        self.attention, self.around_attention = MultiHeadAttention(config), Residual(config)
        self.cross_attention, self.around_cross = MultiHeadAttention(config), Residual(config)
        self.feed_forward, self.around_feed_forward = FeedForward(config), Residual(config)

    @casts_weights_together
    def forward(
        self,
        x: Tensor,
        memory: Tensor,
        causal: Layout,
        cross: Layout,
        self_cache: KVCache | None = None,
        cross_cache: KVCache | None = None,
    ) -> Tensor:
        query = self.around_attention.before(x)
        x = self.around_attention.after(x, self.attention(query, query, causal, self_cache))
        query = self.around_cross.before(x)
        x = self.around_cross.after(x, self.cross_attention(query, memory, cross, cross_cache))
        hidden = self.around_feed_forward.before(x)
        return self.around_feed_forward.after(x, self.feed_forward(hidden))


def positional_encoding(length: int, like: Tensor, sines_first: bool = False) -> Tensor:
    """Section 3.5: PE(p, 2i) = sin(p / 10000^(2i / D)), and PE(p, 2i + 1) is its cosine.

    With `sines_first`, all the cosines follow all the sines.
    """
    width = like.size(-1)
    arange = partial(torch.arange, device=like.device, dtype=like.dtype)
    angles = arange(length)[:, None] * 10_000 ** (arange(0, width, 2) / -width)
    waves = torch.stack([angles.sin(), angles.cos()], 1 if sines_first else 2)
    return waves.flatten(1)[:, :width]


class TransformerState(NamedTuple):
    """Of a search: the KV caches of each layer, and what each hypothesis may see of them."""

    encoding: Tensor  # (limit, D) of the positions
    ancestors: Ancestors
    self_caches: tuple[KVCache, ...]
    cross: SourceLayout
    cross_caches: tuple[KVCache, ...]


class Transformer(Seq2Seq[TransformerState]):
    """Figure 1. Dropout falls on the embeddings and on each sublayer's output."""

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__(
            vocab_size=config.vocab_size,
            source_vocab_size=config.source_vocab_size,
            width=config.width,
            dropout=config.dropout,
            tied=config.tied,
        )
        self.config = config
        if not config.scaled_embeddings:
            self.embeddings.scale = 1.0
        block = BlockConfig(
            width=config.width,
            heads=config.heads,
            feed_forward=config.feed_forward,
            activation=_ACTIVATIONS[config.activation],
            dropout=config.dropout,
            attention_dropout=0.0,
            pre_norm=config.pre_norm,
            norm_epsilon=1e-5,
        )
        self.encoder = nn.ModuleList(EncoderBlock(block) for _ in range(config.encoder_layers))
        self.decoder = nn.ModuleList(DecoderBlock(block) for _ in range(config.decoder_layers))
        self.encoder_norm = nn.LayerNorm(config.width) if config.pre_norm else nn.Identity()
        self.decoder_norm = nn.LayerNorm(config.width) if config.pre_norm else nn.Identity()
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.xavier_uniform_(module.weight, gain=0.5**0.5)
                nn.init.zeros_(module.bias)

    def forward(self, source: Packed, target: Packed, record: list[Tensor] | None = None) -> Tensor:
        encoding = self._encoding(max(source.bounds.max_length, target.bounds.max_length))
        memory = for_matmuls(self._run_encoder(source, encoding))
        x = self.dropout(self.embeddings.of_target(target.tokens) + encoding[target.positions])
        causal = PackedLayout(target.bounds, target.bounds, causal=True)
        cross = PackedLayout(target.bounds, source.bounds, record=record)
        for block in self.decoder:
            x = block(x, memory, causal, cross)
        states: Tensor = self.decoder_norm(x)
        return states

    def _run_encoder(self, source: Packed, encoding: Tensor) -> Tensor:
        x = self.dropout(self.embeddings.of_source(source.tokens) + encoding[source.positions])
        layout = PackedLayout(source.bounds, source.bounds)
        for block in self.encoder:
            x = block(x, layout)
        memory: Tensor = self.encoder_norm(x)
        return memory

    def _encoding(self, length: int) -> Tensor:
        return positional_encoding(length, self.embeddings.target.weight, self.config.sines_first)

    def repeated_blocks(self) -> list[nn.Module]:
        return [*self.encoder, *self.decoder]

    def freezable_parts(self) -> tuple[list[nn.Parameter], list[nn.Module]]:
        return self.embeddings.input_weights(), [*self.encoder]

    # Search: the same decoder, a token at a time.

    def encode(self, source: Packed) -> TransformerState:
        return self.begin_search(source, beam=5, limit=256)

    def begin_search(
        self, source: Packed, beam: int, limit: int, static: bool = False
    ) -> TransformerState:
        memory = self._run_encoder(source, self._encoding(source.bounds.max_length))
        blocks = [block for block in self.decoder if isinstance(block, DecoderBlock)]
        projections = [block.cross_attention.keys_and_values for block in blocks]
        ancestors = Ancestors.none_yet(len(source.lengths), beam, limit, memory.device, static)
        return TransformerState(
            self._encoding(limit),
            ancestors,
            tuple(ancestors.new_cache(memory) for _ in blocks),
            *SourceLayout.with_caches(memory, source.bounds, [*projections]),
        )

    def step(self, tokens: Tensor, state: TransformerState) -> tuple[Tensor, TransformerState]:
        x = self.embeddings.of_target(tokens) + state.encoding[state.ancestors.position]
        ancestors, rows = state.ancestors.extended()
        causal = BeamLayout.of(ancestors, self.config.heads)
        for block, own, of_source in zip(
            self.decoder, state.self_caches, state.cross_caches, strict=True
        ):
            x = block(x, None, causal, state.cross, own._replace(next_rows=rows), of_source)
        return self.embeddings.logits(self.decoder_norm(x)), state._replace(ancestors=ancestors)

    def reorder(
        self, state: TransformerState, sentences: Tensor, parents: Tensor
    ) -> TransformerState:
        if len(sentences) < len(state.cross.bias):
            cross, caches = map_tensors(
                (state.cross, state.cross_caches), lambda each: each.index_select(0, sentences)
            )
            state = state._replace(cross=cross, cross_caches=caches)
        return state._replace(ancestors=state.ancestors.select(sentences, parents))

    def alignment(self, source: Packed, target: Packed) -> Tensor:
        weights: list[Tensor] = []
        self(source, target, weights)
        return torch.stack(weights)

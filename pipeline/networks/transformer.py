"""The Transformer of Vaswani et al. (2017)."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from heedful.pipeline.networks.blocks import BlockShape, DecoderBlock, EncoderBlock
from heedful.pipeline.networks.caches import Past, Source
from heedful.pipeline.networks.layout import Layout
from heedful.pipeline.networks.packed import Packed, pad
from heedful.pipeline.networks.precision import for_products
from heedful.pipeline.networks.seq2seq import Seq2Seq


class TransformerState(NamedTuple):
    past: list[Past]  # for each layer
    paths: Tensor  # (B, K, H, tokens so far) the rows of each hypothesis in `past`
    source: list[Source]  # for each layer


def sinusoids(length: int, like: Tensor) -> Tensor:
    """The (length, D) position table: sin and cos of p / 10000^(2i / D), interleaved."""
    width = like.size(-1)
    steps = partial(torch.arange, device=like.device, dtype=like.dtype)
    angles = steps(length)[:, None] * 10_000 ** (steps(0, width, 2) / -width)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)[:, :width]


class Transformer(Seq2Seq[TransformerState]):
    """As in the paper, dropout falls on the embeddings and on each sublayer's output."""

    def __init__(
        self,
        *,
        vocab_size: int,
        source_vocab_size: int | None = None,
        width: int,
        heads: int,
        feed_forward: int,
        encoder_layers: int,
        decoder_layers: int,
        pre_norm: bool = True,
        tied: bool = True,
        dropout: float = 0.1,
    ) -> None:
        super().__init__(
            vocab_size=vocab_size,
            source_vocab_size=source_vocab_size,
            width=width,
            dropout=dropout,
            tied=tied,
        )
        shape = BlockShape(
            width=width,
            heads=heads,
            feed_forward=feed_forward,
            activation=partial(nn.ReLU, inplace=True),
            dropout=dropout,
            attention_dropout=0.0,
            pre_norm=pre_norm,
            norm_epsilon=1e-5,
        )
        self.heads = heads
        self.encoder = nn.ModuleList(EncoderBlock(shape) for _ in range(encoder_layers))
        self.decoder = nn.ModuleList(DecoderBlock(shape) for _ in range(decoder_layers))
        self.encoder_norm = nn.LayerNorm(width) if pre_norm else nn.Identity()
        self.decoder_norm = nn.LayerNorm(width) if pre_norm else nn.Identity()
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.xavier_uniform_(module.weight, gain=0.5**0.5)
                nn.init.zeros_(module.bias)

    def forward(self, source: Packed, target: Packed, record: list[Tensor] | None = None) -> Tensor:
        encoded = for_products(self._encoded(source))
        x = self._positioned(self.embeddings.of_target(target.tokens), target)
        causal = Layout(target.lengths, target.lengths, self.heads, x.device, causal=True)
        cross = Layout(target.lengths, source.lengths, self.heads, x.device, record=record)
        for block in self.decoder:
            x = block(x, encoded, causal, cross)
        states: Tensor = self.decoder_norm(x)
        return states

    def encode(self, source: Packed) -> TransformerState:
        encoded, padding = pad(self._encoded(source), source.lengths)
        caches = [block.cross_attention.cache(encoded, padding) for block in self._decoder_blocks]
        nothing = encoded.new_empty(0, encoded.size(-1) // self.heads)
        paths = source.tokens.new_empty(len(encoded), 1, self.heads, 0)
        return TransformerState([Past(nothing, nothing) for _ in caches], paths, caches)

    def step(self, tokens: Tensor, state: TransformerState) -> tuple[Tensor, TransformerState]:
        x = self.embeddings.of_target(tokens)  # (B, K, D)
        x = x + sinusoids(state.paths.size(-1) + 1, x)[-1]
        rows = state.past[0].used + torch.arange(tokens.numel() * self.heads, device=x.device)
        paths = torch.cat([state.paths, rows.view(*tokens.shape, -1, 1)], -1)
        for block, past, source in zip(self._decoder_blocks, state.past, state.source, strict=True):
            x = block.step(x, past, paths.flatten(0, 2), source)
        return self.embeddings.logits(self.decoder_norm(x)), state._replace(paths=paths)

    def reorder(
        self, state: TransformerState, sentences: Tensor, parents: Tensor
    ) -> TransformerState:
        past, paths, source = state
        if len(sentences) < len(paths):
            source = [each.select(sentences) for each in source]
        return TransformerState(past, paths[sentences[:, None], parents], source)

    def alignment(self, source: Packed, target: Packed) -> Tensor:
        weights: list[Tensor] = []
        self(source, target, weights)
        return torch.stack(weights)

    @property
    def _decoder_blocks(self) -> list[DecoderBlock]:
        return [block for block in self.decoder if isinstance(block, DecoderBlock)]

    def _encoded(self, source: Packed) -> Tensor:
        x = self._positioned(self.embeddings.of_source(source.tokens), source)
        layout = Layout(source.lengths, source.lengths, self.heads, x.device)
        for block in self.encoder:
            x = block(x, layout)
        encoded: Tensor = self.encoder_norm(x)
        return encoded

    def _positioned(self, embedded: Tensor, batch: Packed) -> Tensor:
        table = sinusoids(int(batch.lengths.max()), embedded)
        positioned: Tensor = self.dropout(embedded + table.index_select(0, batch.positions))
        return positioned

"""The layers that the Transformer and BERT share."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from heedful.pipeline.networks.caches import Past, Source
from heedful.pipeline.networks.dropout import Dropout
from heedful.pipeline.networks.kernels import attend
from heedful.pipeline.networks.layout import Layout
from heedful.pipeline.networks.precision import for_products


@dataclass(frozen=True, kw_only=True)
class BlockShape:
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
    """concat(head_1, ..., head_H) W, with head_h = softmax(q_h k_h / sqrt(D / H)) v_h."""

    def __init__(self, shape: BlockShape) -> None:
        super().__init__()
        self.heads = shape.heads
        self.query = nn.Linear(shape.width, shape.width)
        self.key = nn.Linear(shape.width, shape.width)
        self.value = nn.Linear(shape.width, shape.width)
        self.output = nn.Linear(shape.width, shape.width)
        self.dropout = Dropout(shape.attention_dropout)

    def forward(self, x: Tensor, source: Tensor, layout: Layout) -> Tensor:
        """Let the packed (T, D) rows of `x` attend to the packed rows of `source`."""
        to_itself, source = x is source, for_products(source)
        query = self.by_head(self.query(source if to_itself else x))
        key, value = self.by_head(self.key(source)), self.by_head(self.value(source))
        mixed: Tensor = self.output(attend(query, key, value, layout, self.dropout).flatten(1))
        return mixed

    def cache(self, source: Tensor, padding: Tensor) -> Source:
        """Project a padded (B, S, D) source."""
        keys, values = (self.by_head(to(source)).type_as(source) for to in (self.key, self.value))
        return Source.of(keys, values, padding)

    def read(self, x: Tensor, source: Source) -> Tensor:
        """Let the newest (B, K, D) tokens of a search attend to their source."""
        mixed: Tensor = self.output(source.attend(self.by_head(self.query(x))).flatten(2))
        return mixed

    def recall(self, x: Tensor, past: Past, paths: Tensor) -> Tensor:
        """Let the newest (B, K, D) tokens attend to their own hypotheses, which they join."""
        query, key, value = (
            self.by_head(project(x)).flatten(0, 2) for project in (self.query, self.key, self.value)
        )
        past.extend(key, value)
        mixed: Tensor = self.output(past.attend(query, paths).view_as(x))
        return mixed

    def by_head(self, x: Tensor) -> Tensor:
        return x.view(*x.shape[:-1], self.heads, -1)


class FeedForward(nn.Module):
    def __init__(self, shape: BlockShape) -> None:
        super().__init__()
        self.expand = nn.Linear(shape.width, shape.feed_forward)
        self.activation = shape.activation()
        self.contract = nn.Linear(shape.feed_forward, shape.width)

    def forward(self, x: Tensor) -> Tensor:
        contracted: Tensor = self.contract(self.activation(self.expand(x)))
        return contracted


class Residual(nn.Module):
    """Around a sublayer f: x + f(norm(x)) with pre-norm, norm(x + f(x)) with post-norm."""

    def __init__(self, shape: BlockShape) -> None:
        super().__init__()
        self.pre_norm = shape.pre_norm
        self.norm = nn.LayerNorm(shape.width, eps=shape.norm_epsilon)
        self.dropout = Dropout(shape.dropout)

    def enter(self, x: Tensor) -> Tensor:
        return self.norm(x) if self.pre_norm else x

    def leave(self, x: Tensor, update: Tensor) -> Tensor:
        x = self.dropout.added(x, update)
        return x if self.pre_norm else self.norm(x)


class EncoderBlock(nn.Module):
    def __init__(self, shape: BlockShape) -> None:
        super().__init__()
        self.attention, self.around_attention = MultiHeadAttention(shape), Residual(shape)
        self.feed_forward, self.around_feed_forward = FeedForward(shape), Residual(shape)

    def forward(self, x: Tensor, layout: Layout, rows: Tensor | None = None) -> Tensor:
        """Map (T, D) to (T, D). With `rows`, compute only those rows: the rest serve as keys."""
        query = source = self.around_attention.enter(x)
        if rows is not None:
            x, query = x.index_select(0, rows), query.index_select(0, rows)
        x = self.around_attention.leave(x, self.attention(query, source, layout))
        around = self.around_feed_forward
        return around.leave(x, self.feed_forward(around.enter(x)))


class DecoderBlock(nn.Module):
    def __init__(self, shape: BlockShape) -> None:
        super().__init__()
        self.attention, self.around_attention = MultiHeadAttention(shape), Residual(shape)
        self.cross_attention, self.around_cross = MultiHeadAttention(shape), Residual(shape)
        self.feed_forward, self.around_feed_forward = FeedForward(shape), Residual(shape)

    def forward(self, x: Tensor, source: Tensor, causal: Layout, cross: Layout) -> Tensor:
        """Map the packed (T, D) target to (T, D), reading the packed encoder output."""
        query = self.around_attention.enter(x)
        x = self.around_attention.leave(x, self.attention(query, query, causal))
        query = self.around_cross.enter(x)
        x = self.around_cross.leave(x, self.cross_attention(query, source, cross))
        return self._feed_forward(x)

    def step(self, x: Tensor, past: Past, paths: Tensor, source: Source) -> Tensor:
        """Advance (B, K, D) hypotheses by a token."""
        query = self.around_attention.enter(x)
        x = self.around_attention.leave(x, self.attention.recall(query, past, paths))
        query = self.around_cross.enter(x)
        x = self.around_cross.leave(x, self.cross_attention.read(query, source))
        return self._feed_forward(x)

    def _feed_forward(self, x: Tensor) -> Tensor:
        around = self.around_feed_forward
        return around.leave(x, self.feed_forward(around.enter(x)))

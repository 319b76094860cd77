"""The BERT encoder of Devlin et al. (2019). Its blocks are the Transformer's, with GELU."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from torch import Tensor, nn

from heedful.pipeline.networks.config import NetworkConfig, transformer_activation_bytes
from heedful.pipeline.networks.local_init import init_locally
from heedful.pipeline.networks.transformer import BlockConfig, EncoderBlock
from heedful.pipeline.ops.dropout import Dropout
from heedful.pipeline.ops.encoder_input import EncoderInput
from heedful.pipeline.schema import Count, NotNegative

INIT_STD = 0.02


@dataclass(frozen=True, kw_only=True)
class BertConfig(NetworkConfig):
    learns_next_sentence: ClassVar[bool] = True
    pooler_activation: ClassVar[type[nn.Module]] = nn.Tanh
    extra_masking: ClassVar[float] = 1  # at the start of pretraining, times the data's share
    has_biases: ClassVar[bool] = True
    transforms_for_every_task: ClassVar[bool] = False  # as BERT does for masked tokens alone

    heads: Count
    feed_forward: Count
    layers: Count
    max_positions: Count = 512
    segment_types: Count = 2
    norm_epsilon: NotNegative = 1e-12
    start: Literal["local", "paper"] = "paper"  # the initialisation

    @property
    def activation_bytes(self) -> int:
        return transformer_activation_bytes(self.layers, self.width)

    @property
    def pools_by_mean(self) -> bool:
        """Whether a text is the mean of its states, and not the state of [CLS]."""
        return False

    def norm(self) -> nn.LayerNorm:
        return nn.LayerNorm(self.width, eps=self.norm_epsilon, bias=self.has_biases)


class Encoder(nn.Module):
    """What a head sits on: `EncoderInput` to the (T, D) final states, or those of its `rows`."""

    blocks: nn.ModuleList

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.config = config
        self.words = nn.Embedding(config.vocab_size, config.width)


class Bert(Encoder):
    """Figure 2: x = norm(word + segment + position embeddings), then L encoder blocks."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config)
        block = BlockConfig(
            width=config.width,
            heads=config.heads,
            feed_forward=config.feed_forward,
            activation=nn.GELU,
            dropout=config.dropout,
            attention_dropout=config.dropout,
            pre_norm=False,
            norm_epsilon=config.norm_epsilon,
        )
        self.positions = nn.Embedding(config.max_positions, config.width)
        types = config.segment_types
        self.segments = nn.Embedding(types, config.width) if types else None
        self.norm = config.norm()
        self.dropout = Dropout(config.dropout)
        self.blocks = nn.ModuleList(EncoderBlock(block) for _ in range(config.layers))
        init_as_published(self)
        if config.start == "local":
            init_locally(self.positions, self.blocks, config.heads)

    def forward(self, inputs: EncoderInput) -> Tensor:
        tokens, segments, positions, layout, _, rows, _ = inputs
        # Added in the order of the published code, since rounding grows through the layers.
        x: Tensor = self.words(tokens)
        if self.segments is not None:
            x = x + self.segments(segments)
        x = self.dropout(self.norm(x + self.positions(positions)))
        *lower, last = self.blocks
        for block in lower:
            x = block(x, layout)
        final: Tensor = last(x, layout) if rows is None else last(x, rows.layout, rows.ascending)
        return final if rows is None else final.index_select(0, rows.order)


def init_as_published(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            nn.init.trunc_normal_(module.weight, std=INIT_STD, a=-2 * INIT_STD, b=2 * INIT_STD)
        if isinstance(module, nn.Linear) and module.bias is not None:
            nn.init.zeros_(module.bias)

"""Other decoders for the recurrent translator: Luong et al. (2015) and Sennrich et al. (2017)."""

import torch
from torch import Tensor, nn

from heedful.pipeline.networks.recurrent import (
    AdditiveAttention,
    Attention,
    BahdanauDecoder,
    Decoder,
    DecoderStep,
    Recurrent,
    RecurrentConfig,
)
from heedful.pipeline.ops.memory import Memory


class MultiplicativeAttention(Attention):
    """score(s, h) = s . W h, Luong's "general", or without W his "dot"."""

    def __init__(self, *, query_width: int, source_width: int, projected: bool) -> None:
        super().__init__()
        self.key = (
            nn.Linear(source_width, query_width, bias=False)
            if projected
            else _SumDirections(query_width)
        )

    def score(self, query: Tensor, memory: Memory) -> Tensor:
        return (memory.per_key(query) * memory.keys).sum(-1)


class _SumDirections(nn.Module):
    """Gives a bidirectional encoder's output the query's width, with no weights."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, annotations: Tensor) -> Tensor:
        return annotations.view(len(annotations), -1, self.width).sum(1)


class LuongDecoder(Decoder):
    """Sections 3.1 and 3.3, where t_{i-1} is an input only with `input_feeding`:

    s_i = GRU([y_{i-1}; t_{i-1}], s_{i-1})
    c_i = attention(s_i, h)
    t_i = tanh(W [s_i; c_i])
    """

    def __init__(self, config: RecurrentConfig) -> None:
        widths = {"query_width": config.state_width, "source_width": config.source_width}
        attention = (
            AdditiveAttention(**widths)
            if config.attention == "concat"
            else MultiplicativeAttention(**widths, projected=config.attention == "general")
        )
        super().__init__(config, attention)
        self.output = nn.Linear(config.state_width + config.source_width, config.width)
        gates = self.first.input.out_features
        self.feed = nn.Linear(config.width, gates, bias=False) if config.input_feeding else None

    def start(self, final: Tensor) -> list[Tensor]:
        return [*super().start(final), final.new_zeros(len(final), self.output.out_features)]

    def forward(self, word_gates: Tensor, state: list[Tensor], memory: Memory) -> DecoderStep:
        gates = word_gates if self.feed is None else word_gates + self.feed(state[-1])
        state = self.through_layers(self.first.update(gates, state[0]), state)
        query = self.first.output(state[-1])
        context, weights = self.attention(query, memory)
        attentional = torch.tanh(self.output(self.dropout(torch.cat([query, context], -1))))
        return DecoderStep([*state, attentional], attentional, weights)

    def read_out(self, features: Tensor, embedded: Tensor) -> Tensor:
        return features


class ConditionalDecoder(Decoder):
    """Nematus's conditional GRU, whose query knows the last word. It reads out as Bahdanau's does.

    s'  = GRU_1(y_{i-1}, s_{i-1})
    c_i = attention(s', h)
    s_i = GRU_2(c_i, s')
    """

    def __init__(self, config: RecurrentConfig) -> None:
        source_width, state_width = config.source_width, config.state_width
        super().__init__(
            config, AdditiveAttention(query_width=state_width, source_width=source_width)
        )
        self.context = config.new_cell(source_width)  # GRU_2
        self.output = nn.Linear(state_width + source_width + config.width, config.width)

    def forward(self, word_gates: Tensor, state: list[Tensor], memory: Memory) -> DecoderStep:
        halfway = self.first.update(word_gates, state[0])
        context, weights = self.attention(self.first.output(halfway), memory)
        state = self.through_layers(self.context(context, halfway), state)
        return DecoderStep(state, torch.cat([self.first.output(state[-1]), context], -1), weights)

    def read_out(self, features: Tensor, embedded: Tensor) -> Tensor:
        return torch.tanh(self.output(torch.cat([self.dropout(features), embedded], -1)))


def recurrent_translator(config: RecurrentConfig) -> Recurrent:
    """With the decoder that `config.attention` names."""
    decoders = {"bahdanau": BahdanauDecoder, "conditional": ConditionalDecoder}
    return Recurrent(config, decoders.get(config.attention, LuongDecoder))

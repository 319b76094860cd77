"""The recurrent translator of Bahdanau et al. (2015), which learns to align as it translates.

h_j are the annotations of the source, y_i the target's embeddings, s_i the decoder's states and
c_i its contexts. N is the number of target sentences or hypotheses, and Q the width of a state.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

from heedful.pipeline.networks.seq2seq import Seq2Seq, TranslatorConfig
from heedful.pipeline.ops.dropout import Dropout
from heedful.pipeline.ops.memory import Memory, PairIndex, TeacherForcingIndex, memory_of
from heedful.pipeline.ops.packed import Packed
from heedful.pipeline.ops.precision import weights_cast_together
from heedful.pipeline.ops.rnn import Cell, GruCell, LstmCell, TimeMajor, run_layer
from heedful.pipeline.schema import Count, DropoutP


@dataclass(frozen=True, kw_only=True)
class RecurrentConfig(TranslatorConfig):
    static_expansion: ClassVar[float] = 3  # every sentence runs as long as the longest

    state_width: Count
    cell: Literal["gru", "lstm"] = "gru"
    layers: Count = 1
    bidirectional: bool = True
    attention: Literal["bahdanau", "conditional", "dot", "general", "concat"] = "bahdanau"
    input_feeding: bool = True
    tied: bool = True
    dropout: DropoutP = 0.2

    @property
    def source_width(self) -> int:
        return self.state_width * (2 if self.bidirectional else 1)

    def new_cell(self, input_width: int) -> Cell:
        return (GruCell if self.cell == "gru" else LstmCell)(input_width, self.state_width)

    @property
    def activation_bytes(self) -> int:
        return self.state_width * (400 * self.layers + 1_000)  # a vector for each pair of tokens

    @property
    def unread(self) -> tuple[str, ...]:
        return ("input_feeding",) if self.attention in ("bahdanau", "conditional") else ()


class Encoder(nn.Module):
    """Section 3.2: h_j = [forward state at j; backward state at j]."""

    def __init__(self, config: RecurrentConfig) -> None:
        super().__init__()
        self.directions = 2 if config.bidirectional else 1
        widths = [config.width] + [config.source_width] * (config.layers - 1)
        self.cells = nn.ModuleList(
            config.new_cell(width) for width in widths for _ in range(self.directions)
        )
        self.dropout = Dropout(config.dropout)

    def forward(self, embedded: Tensor, steps: TimeMajor) -> tuple[Tensor, Tensor]:
        """The packed (T, D) annotations, and the (B, D) final states."""
        x, cells = steps.by_step(embedded), [cell for cell in self.cells if isinstance(cell, Cell)]
        for first in range(0, len(cells), self.directions):
            outputs, final = run_layer(cells[first : first + self.directions], x, steps)
            x = self.dropout(outputs)
        return steps.by_sequence(x), final.index_select(0, steps.unsorted_indices)


class Attention(nn.Module, ABC):
    """Equations 5 and 6: alpha_j = softmax_j(score(s, h_j)), and c = sum_j alpha_j h_j."""

    key: nn.Module  # the part of the score that depends on h_j alone

    def prepare(self, annotations: Tensor, pairs: PairIndex) -> Memory:
        """Make the keys once, because they are the same at every step."""
        return memory_of(self.key(annotations), annotations, pairs)

    def forward(self, query: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
        """Map (N, Q) states to their (N, D) contexts and (N, S) weights."""
        weights = memory.softmax(self.score(query, memory))
        return memory.weighted_sum(weights), weights

    @abstractmethod
    def score(self, query: Tensor, memory: Memory) -> Tensor:
        """One number for each key of each query."""


class AdditiveAttention(Attention):
    """Appendix A.1.2: score(s, h) = v . tanh(W s + U h)."""

    def __init__(self, *, query_width: int, source_width: int) -> None:
        super().__init__()
        self.key = nn.Linear(source_width, query_width, bias=False)  # U
        self.query = nn.Linear(query_width, query_width, bias=False)  # W
        bound = query_width**-0.5
        self.v = nn.Parameter(torch.empty(query_width).uniform_(-bound, bound))

    def score(self, query: Tensor, memory: Memory) -> Tensor:
        return (memory.per_key(self.query(query)) + memory.keys).tanh_() @ self.v


class DecoderStep(NamedTuple):
    state: list[Tensor]  # (N, ·) for each layer, then any that a decoder adds
    features: Tensor  # (N, ·) what `read_out` needs from this step
    weights: Tensor  # (N, S)


class Decoder(nn.Module, ABC):
    """A stack of cells, whose first reads the last word. A subclass adds the attention."""

    def __init__(self, config: RecurrentConfig, attention: Attention) -> None:
        super().__init__()
        self.first = config.new_cell(config.width)
        self.upper = nn.ModuleList(
            config.new_cell(config.state_width) for _ in range(config.layers - 1)
        )
        states_width = config.layers * self.first.vectors * config.state_width
        self.bridge = nn.Linear(config.source_width, states_width)
        self.attention = attention
        self.dropout = Dropout(config.dropout)

    def start(self, final: Tensor) -> list[Tensor]:
        """s_0 = tanh(W final), from the encoder's (B, D) final states."""
        return list(self.bridge(final).tanh().chunk(1 + len(self.upper), -1))

    @abstractmethod
    def forward(self, word_gates: Tensor, state: list[Tensor], memory: Memory) -> DecoderStep:
        """Advance by one token, given `self.first.input` of its embedding."""

    @abstractmethod
    def read_out(self, features: Tensor, embedded: Tensor) -> Tensor:
        """Vectors of the embedding's width. Training calls this once, after the loop."""

    def through_layers(self, first: Tensor, state: list[Tensor]) -> list[Tensor]:
        """The new state of every layer, given that of the first."""
        layers = [first]
        for cell, previous in zip(self.upper, state[1:], strict=False):
            layers.append(cell(self.dropout(self.first.output(layers[-1])), previous))
        return layers


class BahdanauDecoder(Decoder):
    """Section 3.1, for each target position i:

    c_i = attention(s_{i-1}, h)
    s_i = GRU([y_{i-1}; c_i], s_{i-1})
    t_i = tanh(W [s_i; c_i; y_{i-1}])
    """

    def __init__(self, config: RecurrentConfig) -> None:
        source_width, state_width = config.source_width, config.state_width
        super().__init__(
            config, AdditiveAttention(query_width=state_width, source_width=source_width)
        )
        # The cell's matrix for [y; c] has two blocks: `self.first.input` for y, and this for c.
        self.context = nn.Linear(source_width, self.first.input.out_features, bias=False)
        self.output = nn.Linear(state_width + source_width + config.width, config.width)

    def forward(self, word_gates: Tensor, state: list[Tensor], memory: Memory) -> DecoderStep:
        context, weights = self.attention(self.first.output(state[-1]), memory)
        first = self.first.update(word_gates + self.context(context), state[0])
        state = self.through_layers(first, state)
        return DecoderStep(state, torch.cat([self.first.output(state[-1]), context], -1), weights)

    def read_out(self, features: Tensor, embedded: Tensor) -> Tensor:
        return torch.tanh(self.output(torch.cat([self.dropout(features), embedded], -1)))


class RecurrentState(NamedTuple):
    decoder: tuple[Tensor, ...]  # (B * K, ·) each
    memory: Memory
    beam: int = 1  # K


class Recurrent(Seq2Seq[RecurrentState]):
    """Equation 4: p(y_i | y_<i, x) = softmax(E norm(t_i) + b), where E is the embedding matrix."""

    def __init__(
        self,
        config: RecurrentConfig,
        decoder: Callable[[RecurrentConfig], Decoder] = BahdanauDecoder,
    ) -> None:
        super().__init__(
            vocab_size=config.vocab_size,
            source_vocab_size=config.source_vocab_size,
            width=config.width,
            dropout=config.dropout,
            tied=config.tied,
        )
        self.encoder = Encoder(config)
        self.decoder = decoder(config)
        self.output_norm = nn.LayerNorm(config.width)  # tanh alone would bound the tied logits

    def forward(
        self,
        source: Packed,
        target: Packed,
        index: TeacherForcingIndex | None = None,
        record: list[Tensor] | None = None,
    ) -> Tensor:
        source_steps, steps, pairs = index or TeacherForcingIndex.of(source, target)
        state, memory = self._run_encoder(source, source_steps, pairs)
        state = [each[steps.sorted_indices] for each in state]
        embedded = self.dropout(self.embeddings.of_target(steps.by_step(target.tokens)))
        features = []
        with weights_cast_together(self.decoder):
            for word_gates in self.decoder.first.input(embedded).split(steps.batch_sizes):
                running = len(word_gates)
                if running < len(state[0]):  # the shortest sentences have ended
                    state, memory = [each[:running] for each in state], memory.first(running)
                state, of_step, weights = self.decoder(word_gates, state, memory)
                features.append(of_step)
                if record is not None:
                    record.append(weights)
        return steps.by_sequence(self._read_out(torch.cat(features), embedded))

    @staticmethod
    def _forward_arguments(source: Packed, target: Packed) -> tuple[Any, ...]:
        return source, target, TeacherForcingIndex.of(source, target)

    def _run_encoder(
        self, source: Packed, steps: TimeMajor, pairs: PairIndex
    ) -> tuple[list[Tensor], Memory]:
        embedded = self.dropout(self.embeddings.of_source(source.tokens))
        annotations, final = self.encoder(embedded, steps)
        return self.decoder.start(final), self.decoder.attention.prepare(annotations, pairs)

    def _read_out(self, features: Tensor, embedded: Tensor) -> Tensor:
        states: Tensor = self.output_norm(self.decoder.read_out(features, embedded))
        return states

    def compiled_parts(self) -> list[nn.Module]:
        return [self.decoder]

    def freezable_parts(self) -> tuple[list[nn.Parameter], list[nn.Module]]:
        cells, count = self.encoder.cells, self.encoder.directions
        layers = [cells[first : first + count] for first in range(0, len(cells), count)]
        return self.embeddings.input_weights(), [*layers]

    # Search: the same decoder, a token at a time.

    def encode(self, source: Packed) -> RecurrentState:
        lengths, device = source.lengths, source.tokens.device
        indices = TimeMajor.of(lengths, device), PairIndex.of(lengths, None, device)
        state, memory = self._run_encoder(source, *indices)
        return RecurrentState(tuple(state), memory)

    def step(self, tokens: Tensor, state: RecurrentState) -> tuple[Tensor, RecurrentState]:
        embedded = self.embeddings.of_target(tokens.flatten())
        step = self.decoder(self.decoder.first.input(embedded), [*state.decoder], state.memory)
        logits = self.embeddings.logits(self._read_out(step.features, embedded))
        return logits.unflatten(0, tokens.shape), state._replace(decoder=tuple(step.state))

    def reorder(self, state: RecurrentState, sentences: Tensor, parents: Tensor) -> RecurrentState:
        decoder, memory, beam = state
        rows = (sentences[:, None] * beam + parents).flatten()
        if parents.shape != (len(decoder[0]) // beam, beam):
            memory = memory.select(rows)
        return RecurrentState(tuple(each[rows] for each in decoder), memory, parents.size(1))

    def alignment(self, source: Packed, target: Packed) -> Tensor:
        weights: list[Tensor] = []
        self(source, target, record=weights)
        return torch.cat(weights)[None, None]

"""What the two translators have in common: embeddings, and the protocol that search needs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from heedful.pipeline.networks.config import NetworkConfig
from heedful.pipeline.networks.network import Network
from heedful.pipeline.ops.dropout import Dropout
from heedful.pipeline.ops.packed import Packed
from heedful.pipeline.schema import Count
from heedful.preprocessing.errors import InputError

State = TypeVar("State")

ALIGNING_LAYER = -2  # of `alignment`: the mean of its heads says best what came from where


@dataclass(frozen=True, kw_only=True)
class TranslatorConfig(NetworkConfig):
    source_vocab_size: Count | None = None  # None where both sides have one vocabulary


class Embeddings(nn.Module):
    """Source, target and output matrices, of which a joint, tied model keeps only one."""

    def __init__(
        self, *, vocab_size: int, source_vocab_size: int | None, width: int, tied: bool
    ) -> None:
        super().__init__()
        self.scale = width**0.5
        self.target = nn.Embedding(vocab_size, width)
        own_source = source_vocab_size is not None or not tied
        self.source = nn.Embedding(source_vocab_size or vocab_size, width) if own_source else None
        self.output = None if tied else nn.Embedding(vocab_size, width)
        for matrix in self.parameters():
            nn.init.normal_(matrix, std=1 / self.scale)
        self.output_bias = nn.Parameter(torch.zeros(vocab_size))

    @property
    def source_weight(self) -> Tensor:
        return (self.source or self.target).weight

    @property
    def output_weight(self) -> Tensor:
        return (self.output or self.target).weight

    def input_weights(self) -> list[nn.Parameter]:
        """The output layer is among them only as far as it is tied."""
        return [each for name, each in self.named_parameters() if not name.startswith("output")]

    def of_source(self, tokens: Tensor) -> Tensor:
        embedded: Tensor = nn.functional.embedding(tokens, self.source_weight) * self.scale
        return embedded

    def of_target(self, tokens: Tensor) -> Tensor:
        embedded: Tensor = self.target(tokens) * self.scale
        return embedded

    def logits(self, states: Tensor) -> Tensor:
        # On a CPU this is a third faster than `linear`, which first fills its result with the bias.
        return (states @ self.output_weight.T).add_(self.output_bias)


class Seq2Seq(Network, ABC, Generic[State]):
    """A translator. `forward` trains it; `encode`, `step` and `reorder` decode with it."""

    def __init__(
        self,
        *,
        vocab_size: int,
        source_vocab_size: int | None,
        width: int,
        dropout: float,
        tied: bool = True,
    ) -> None:
        super().__init__()
        self.embeddings = Embeddings(
            vocab_size=vocab_size, source_vocab_size=source_vocab_size, width=width, tied=tied
        )
        self.dropout = Dropout(dropout)

    def freezable_parts(self) -> tuple[list[nn.Parameter], list[nn.Module]]:
        return self.embeddings.input_weights(), []

    @staticmethod
    def _forward_arguments(source: Packed, target: Packed) -> tuple[Any, ...]:
        """Training calls this as it makes a batch, so that `forward` has no index left to make."""
        return source, target

    @abstractmethod
    def forward(self, source: Packed, target: Packed) -> Tensor:
        """The (T, D) state after each target token, from which the next one is predicted."""

    @abstractmethod
    def encode(self, source: Packed) -> State:
        """The state before the first token, with one hypothesis for each sentence."""

    def begin_search(self, source: Packed, beam: int, limit: int, static: bool = False) -> State:
        """`encode`, for up to so many hypotheses and steps.

        A `static` state keeps its shapes as long as the sentences and hypotheses stay as many.
        """
        return self.encode(source)

    @abstractmethod
    def step(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        """Read the last (B, K) tokens and give the (B, K, V) logits of the next."""

    @abstractmethod
    def reorder(self, state: State, sentences: Tensor, parents: Tensor) -> State:
        """Keep the ascending (B',) sentences, and of each the (B', K') hypotheses named."""

    def alignment(self, source: Packed, target: Packed) -> Tensor:
        """The (layers, H, L, S) attention of one target sentence to its source."""
        raise InputError(f"{type(self).__name__} defines no `alignment`, so it has none to draw.")

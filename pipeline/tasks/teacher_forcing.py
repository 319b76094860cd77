"""How either translator is trained: its batches, first weights and loss."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from heedful.pipeline.model import Model
from heedful.pipeline.networks.recurrent import Recurrent
from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.networks.seq2seq import Seq2Seq, TranslatorConfig
from heedful.pipeline.networks.transformer import Transformer
from heedful.pipeline.ops.cross_entropy import linear_cross_entropy
from heedful.pipeline.ops.filler import NO_FILLER, Filler
from heedful.pipeline.ops.packed import Ints, Packed
from heedful.pipeline.schema import DropoutP, NotNegative, Range
from heedful.pipeline.tasks.base import Examples, Suggestion, Task, TaskConfig
from heedful.pipeline.tasks.frequencies import counted_records, log_frequencies
from heedful.pipeline.tasks.neighbours import records_to_count, start_from_neighbours
from heedful.pipeline.tasks.translation_recipe import SIZES, from_pretrained, from_scratch
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.stages.translation import TranslationStage
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.split import Split

FEWEST_FOR_BLEU, FEWEST_FOR_CHRF = 500, 100  # validation pairs


class Pairs(NamedTuple):
    arguments: tuple[Any, ...]  # of `forward`: the source, the target without <end>, and any more
    labels: Tensor  # (T,) the token after each of the target's


class TextPairs(NamedTuple):
    """Scores need the text as it was written, and never one decoded from ids."""

    sources: Sequence[str]
    targets: Sequence[str]


class TranslationExamples(Examples):
    def __init__(self, split: Split, network: type[Seq2Seq[Any]], passes: int = 1) -> None:
        super().__init__(split)
        self.forward_arguments = network._forward_arguments
        self.passes = passes

    def train_batch(self, indices: Ints, epoch: int, filler: Filler = NO_FILLER) -> Pairs:
        source = Packed.from_flat(*self.split.ragged("source", indices))
        target, labels = Packed.from_flat(*self.split.ragged("target", indices)).shifted()
        return Pairs(
            self.forward_arguments(filler.added(source, "source"), filler.added(target, "target")),
            filler.labels(labels, "target"),
        )

    def eval_batch(self, indices: Ints) -> TextPairs:
        return TextPairs(*(self.split.values(f"{s}_text", indices) for s in ("source", "target")))

    @property
    def expansion(self) -> float:
        sample = np.linspace(0, len(self.split) - 1, 256).astype(np.int64)
        tokens = self.split.row_lengths("source", sample).sum() / self.split.lengths[sample].sum()
        return self.passes * max(1, (1 + float(tokens)) / 2)

    def counts(self, indices: Ints) -> list[int]:
        return [int(self.split.lengths[indices].sum())]


@dataclass(frozen=True, kw_only=True)
class TranslationConfig(TaskConfig):
    label_smoothing: Annotated[float, Range(0, 0.9999)] = 0.1
    consistency: NotNegative = 0.0
    word_dropout: DropoutP = 0.0

    @property
    def passes(self) -> int:
        return 2 if self.consistency else 1


class TeacherForcing(Task):
    stage = TranslationStage
    config_type = TranslationConfig
    same_in_a_mix = ()
    rehearses = True
    sizes = SIZES
    config: TranslationConfig
    network: Seq2Seq[Any]

    def monitor_for(self, data: PreparedFolder) -> str:
        """On few sentences, BLEU chooses by chance. The loss favours a model that stops early."""
        pairs = len(data.valid or ())
        return (
            "bleu" if pairs >= FEWEST_FOR_BLEU else "chrf" if pairs >= FEWEST_FOR_CHRF else "loss"
        )

    @classmethod
    def architecture(cls, data: PreparedFolder, base: Architecture) -> Architecture:
        if not isinstance(base.config, TranslatorConfig):
            raise InputError(
                f"{data.path} holds translation pairs, which need a translator: model=gru, lstm, "
                "transformer_tiny, transformer_small, transformer_base or transformer_big."
            )
        # Marian's two sides split text in their own ways, and may still have one matrix.
        joint = data.vocabulary is data.target_vocabulary or (
            data.vocabulary.shares_ids_with(data.target_vocabulary)
            and base.config.source_vocab_size is None
        )
        return base.changed(
            vocab_size=len(data.target_vocabulary),
            source_vocab_size=None if joint else len(data.vocabulary),
        )

    @classmethod
    def suggest(
        cls,
        data: PreparedFolder,
        architecture: Architecture,
        pretrained: bool,
        epochs: float | None,
    ) -> Suggestion:
        rule = from_pretrained if pretrained else from_scratch
        return rule(data.train.token_count, architecture.config, epochs)

    @classmethod
    @torch.no_grad()
    def start_from_data(cls, model: Model, data: PreparedFolder) -> None:
        """The output bias begins at the log frequencies of the target tokens."""
        assert isinstance(model.network, Seq2Seq)
        records, bias = counted_records(data.train), model.network.embeddings.output_bias
        _, labels = Packed.from_flat(*data.train.ragged("target", records)).shifted()
        bias.copy_(log_frequencies(labels.numpy(), len(bias)))

    def start_embeddings(self, data: PreparedFolder) -> None:
        if type(self.network) not in (Transformer, Recurrent):  # a user's own sets its own
            return
        records, embeddings = records_to_count(data.train), self.network.embeddings
        source, target = (data.train.ragged(side, records)[0] for side in ("source", "target"))
        if embeddings.source is None:
            start_from_neighbours(embeddings.target.weight, np.concatenate([source, target]))
        else:
            start_from_neighbours(embeddings.source.weight, source)
            start_from_neighbours(embeddings.target.weight, target)

    def examples(self, data: PreparedFolder, split: Split, seed: int) -> Examples:
        return TranslationExamples(split, type(self.network), self.config.passes)

    def losses(self, batch: Pairs) -> tuple[Tensor, Tensor]:
        """With `consistency`, the mean of two passes that differ in their dropout."""
        config, embeddings, labels = self.config, self.network.embeddings, batch.labels
        passes = [self._states(*batch.arguments)[: len(labels)] for _ in range(config.passes)]
        states = passes[0]
        if config.consistency:
            states = torch.stack(passes, 1).flatten(0, 1)  # (2T, D), a token's rows together
            labels = torch.stack([labels, labels], 1).flatten()
        output = embeddings.output_weight, embeddings.output_bias
        losses = linear_cross_entropy(
            states, *output, labels, config.label_smoothing, config.consistency
        )
        return losses[0][None] / config.passes, losses[1][None] / config.passes

    def _states(self, source: Packed, target: Packed, *others: Any) -> Tensor:
        if self.config.word_dropout and self.network.training:
            source = self._with_words_dropped(source, self.model.vocabulary.unk_id)
            target = self._with_words_dropped(target, self.model.target_vocabulary.unk_id)
        states: Tensor = self.network(source, target, *others)
        return states

    def _with_words_dropped(self, side: Packed, unknown: int) -> Packed:
        side = copy.copy(side)
        dropped = torch.rand_like(side.tokens, dtype=torch.float32) < self.config.word_dropout
        side.tokens = side.tokens.masked_fill(dropped, unknown)
        return side

"""Section 3.1 of the BERT paper: the masked language model, and next-sentence prediction."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from heedful.pipeline.networks.bert import Encoder
from heedful.pipeline.networks.heads.base import (
    POOLER,
    TRANSFORM,
    Foreign,
    Head,
    HeadConfig,
    Imported,
    Part,
)
from heedful.pipeline.ops.encoder_input import EncoderInput
from heedful.pipeline.ops.packed import Ints, Packed, joined, starts_of


@dataclass(frozen=True, kw_only=True)
class PretrainingHeadConfig(HeadConfig):
    next_sentence: bool = True
    random_pairs_apart: bool = False  # the two texts of a NotNext pair are read as two sequences


class PretrainingHead(Head):
    """p(word) = softmax(E norm(gelu(W t)) + b) at each target t, where E is the word embeddings.

    p(IsNext, NotNext) = softmax(W' tanh(W'' c)), where c is the state of [CLS].
    """

    name = task = "pretraining"
    config_type = PretrainingHeadConfig
    config: PretrainingHeadConfig
    parts: ClassVar[dict[str, Part]] = {
        **TRANSFORM,
        "word_bias": Part("masked-LM head", "cls.predictions.bias"),
        "pooler": POOLER,
        "next_sentence": Part("next-sentence head", "cls.seq_relationship"),
    }
    huggingface_class = "ForPreTraining"
    import_rank = 1  # a fine-tuned checkpoint may still hold this head

    def __init__(self, encoder: Encoder, config: PretrainingHeadConfig) -> None:
        super().__init__(encoder, config)
        width = encoder.config.width
        self.add_transform()
        self.word_bias = nn.Parameter(torch.zeros(encoder.config.vocab_size))
        self.pooler = nn.Linear(width, width)
        self.next_sentence = nn.Linear(width, 2)
        self.init_parts()
        for name in self.idle_parts:  # they get no gradient, and DDP would wait for one
            self.get_submodule(name).requires_grad_(False)

    @staticmethod
    def rows(batch: Packed, marked: Ints | None) -> Ints:
        assert marked is not None
        return joined(marked, starts_of(batch.lengths))

    def forward(self, inputs: EncoderInput) -> tuple[Tensor, Tensor]:
        """For each target what `word_logits` reads, and the (B, 2) next-sentence logits."""
        states, sequences = self.bert(inputs), len(inputs.sequences.offsets) - 1
        targets, first = states.split([len(states) - sequences, sequences])
        return self.transformed(targets), self.next_sentence(self.pooler(first).tanh())

    def word_logits(self, transformed: Tensor) -> Tensor:
        return nn.functional.linear(transformed, self.bert.words.weight, self.word_bias)

    @property
    def idle_parts(self) -> tuple[str, ...]:
        return () if self.config.next_sentence else ("pooler", "next_sentence")

    @classmethod
    def from_huggingface(cls, checkpoint: Foreign) -> Imported | None:
        """The tensors decide: bert-base-uncased calls itself a masked LM, yet has both heads."""
        untied = any(name.startswith("cls.predictions.decoder.") for name in checkpoint.tensors)
        if untied or not checkpoint.has(cls.parts["word_bias"]):
            return None
        pairs = checkpoint.has(POOLER) and checkpoint.has(cls.parts["next_sentence"])
        return Imported(PretrainingHeadConfig(next_sentence=pairs), None, {"next_sentence": pairs})

    def huggingface_config(self, labels: list[str] | None) -> dict[str, Any]:
        alone = {} if self.config.next_sentence else {"architectures": ["BertForMaskedLM"]}
        return super().huggingface_config(labels) | alone

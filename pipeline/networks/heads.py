"""BERT with the heads of a task on top."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.networks.bert import Bert, init_as_published
from pipeline.networks.packed import Ints, Packed, starts_of


class BertForPretraining(nn.Module):
    """The masked-LM head, tied to the word table, and the next-sentence head (0 is IsNext)."""

    def __init__(self, *, next_sentence: bool = True, **encoder: Any) -> None:
        super().__init__()
        self.bert = Bert(**encoder)
        width = self.bert.width
        self.transform = nn.Linear(width, width)
        self.transform_norm = nn.LayerNorm(width, eps=self.bert.norm.eps)
        self.word_bias = nn.Parameter(torch.zeros(self.bert.words.num_embeddings))
        self.pooler = nn.Linear(width, width)
        self.next_sentence = nn.Linear(width, 2)
        init_as_published(nn.ModuleList([self.transform, self.pooler, self.next_sentence]))
        # Without its loss this head gets no gradient, and DDP would wait for one.
        self.pooler.requires_grad_(next_sentence)
        self.next_sentence.requires_grad_(next_sentence)

    def forward(self, batch: Packed, segments: Tensor, targets: Ints) -> tuple[Tensor, Tensor]:
        """For the rows `targets`, what `word_logits` reads; and (B, 2) next-sentence logits."""
        states = self.bert(batch, segments, np.concatenate([targets, starts_of(batch.lengths)]))
        masked, first = states.split([len(targets), len(batch.lengths)])
        transformed = self.transform_norm(nn.functional.gelu(self.transform(masked)))
        return transformed, self.next_sentence(self.pooler(first).tanh())

    def word_logits(self, transformed: Tensor) -> Tensor:
        return nn.functional.linear(transformed, self.bert.words.weight, self.word_bias)

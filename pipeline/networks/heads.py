"""BERT with the heads of a task on top."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from heedful.pipeline.networks.bert import Bert, init_as_published
from heedful.pipeline.networks.dropout import Dropout
from heedful.pipeline.networks.packed import Ints, Packed, pad, starts_of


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
        return self.transformed(masked), self.pair_logits(first)

    def transformed(self, states: Tensor) -> Tensor:
        normed: Tensor = self.transform_norm(nn.functional.gelu(self.transform(states)))
        return normed

    def pair_logits(self, first: Tensor) -> Tensor:
        logits: Tensor = self.next_sentence(self.pooler(first).tanh())
        return logits

    def word_logits(self, transformed: Tensor) -> Tensor:
        return nn.functional.linear(transformed, self.bert.words.weight, self.word_bias)


class BertForClassification(nn.Module):
    """A linear layer on the tanh pooler over [CLS].

    For regression it has one output, which learns the label in units of `deviation` from `mean`,
    so that one learning rate suits labels of any size.
    """

    def __init__(
        self, *, outputs: int, mean: float = 0.0, deviation: float = 1.0, **encoder: Any
    ) -> None:
        super().__init__()
        self.bert = Bert(**encoder)
        self.mean, self.deviation = mean, deviation
        self.pooler = nn.Linear(self.bert.width, self.bert.width)
        self.dropout = Dropout(self.bert.dropout.rate)
        self.classifier = nn.Linear(self.bert.width, outputs)
        init_as_published(nn.ModuleList([self.pooler, self.classifier]))

    def forward(self, batch: Packed, segments: Tensor) -> Tensor:
        """(B, outputs); for regression, in standard units."""
        return self.logits(self.bert(batch, segments, starts_of(batch.lengths)))

    def logits(self, first: Tensor) -> Tensor:
        pooled = self.dropout(_unmixed(self.pooler, first).tanh())
        return _unmixed(self.classifier, pooled)

    def in_label_units(self, logits: Tensor) -> Tensor:
        return logits * self.deviation + self.mean


class BertForSpans(nn.Module):
    """For each token, a logit that the answer starts there and one that it ends there."""

    def __init__(self, **encoder: Any) -> None:
        super().__init__()
        self.bert = Bert(**encoder)
        self.span = nn.Linear(self.bert.width, 2)
        init_as_published(self.span)

    def forward(self, batch: Packed, segments: Tensor) -> Tensor:
        """(B, S, 2) log probabilities within each sequence, and -inf past its end."""
        logits, padding = pad(self.logits(self.bert(batch, segments)), batch.lengths)
        return logits.masked_fill(padding[:, :, None], -torch.inf).log_softmax(1)

    def logits(self, states: Tensor) -> Tensor:
        return _unmixed(self.span, states)


class BertForTagging(nn.Module):
    def __init__(self, *, outputs: int, **encoder: Any) -> None:
        super().__init__()
        self.bert = Bert(**encoder)
        self.dropout = Dropout(self.bert.dropout.rate)
        self.classifier = nn.Linear(self.bert.width, outputs)
        init_as_published(self.classifier)

    def forward(self, batch: Packed, segments: Tensor, words: Ints) -> Tensor:
        """(W, outputs) logits of the rows `words`, each the first piece of a word."""
        return self.logits(self.bert(batch, segments, words))

    def logits(self, states: Tensor) -> Tensor:
        return _unmixed(self.classifier, self.dropout(states))


class BertWithoutHead(nn.Module):
    """An imported encoder, to embed text with or to fine-tune. It keeps its pooler, if any."""

    def __init__(self, *, pooler: bool, **encoder: Any) -> None:
        super().__init__()
        self.bert = Bert(**encoder)
        self.pooler = nn.Linear(self.bert.width, self.bert.width) if pooler else None


def _unmixed(layer: nn.Linear, x: Tensor) -> Tensor:
    """A head is too small to gain from half precision, and its logits keep their digits."""
    with torch.autocast(x.device.type, enabled=False):
        output: Tensor = layer(x.to(layer.bias.dtype))
    return output

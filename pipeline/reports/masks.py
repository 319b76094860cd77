"""What a pretrained BERT puts in place of [MASK]."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from heedful.pipeline.inference.encoding import TextEncoder
from heedful.pipeline.model import Model, inferring
from heedful.pipeline.networks.heads.pretraining import PretrainingHead
from heedful.pipeline.reports.attention import encoder_attention
from heedful.pipeline.reports.evaluation import Evaluation, Scores, Trivial
from heedful.preprocessing.reporting.blocks import (
    Example,
    ExampleList,
    Marked,
    Piece,
    Section,
    spread,
)
from heedful.preprocessing.storage.split import Split
from heedful.preprocessing.utils.arrays import Array
from heedful.preprocessing.utils.text import short

INSTANCES = 12
_MASKS_OF_EACH = 4
_FILLERS = 5
_GAP = Piece("\u2003")
_AROUND = 14  # tokens on each side of a mask


class MaskedRecord(NamedTuple):
    number: int
    tokens: list[int]  # after masking
    labels: dict[int, int]  # by position


def sample_of(split: Split) -> list[MaskedRecord]:
    rows = spread(len(split), INSTANCES)
    columns = (
        split.values(name, rows) for name in ("tokens", "masked_lm_positions", "masked_lm_labels")
    )
    return [
        MaskedRecord(row, tokens, dict(zip(positions, labels, strict=True)))
        for row, tokens, positions, labels in zip(rows.tolist(), *columns, strict=True)
    ]


@dataclass(frozen=True, kw_only=True)
class MaskEvaluation(Evaluation):
    """Its `records` are a sample of the instances."""

    model: Model
    entropy: float | None  # of the tokens' frequencies

    @cached_property
    def _sums(self) -> Array:
        return np.array(self.results)

    def scores_of(self, rows: Array) -> Scores:
        assert self.metrics is not None
        scores = self.metrics(self._sums[rows])
        return scores if "nsp_accuracy" in self.scores else scores | {"loss": scores["mlm_loss"]}

    def pairs_with(self, other: Evaluation) -> bool:
        """Another vocabulary has other tokens to guess."""
        return super().pairs_with(other) and self.records == other.records

    def trivial(self) -> Trivial | None:
        if self.entropy is None or self.scores["mask_loss"] is None:
            return None
        scores = {"mask_loss": self.entropy, "nsp_accuracy": 50.0}
        return Trivial("knows only how frequent each token is", scores, "mask_loss")

    def notes(self) -> Iterator[str]:
        yield "The mask loss counts [MASK] alone. The MLM loss also counts tokens left in view."

    def sections(self) -> Iterator[Section]:
        masks = round(sum(result[3] for result in self.results))
        examples = chain.from_iterable(map(self._examples, self.records))
        yield Section("Masks", [ExampleList.of(examples, masks, "masks", "a sample")])
        decode = self.model.vocabulary.decode
        texts = {
            f"Record {row:,}": [decode([labels.get(at, x) for at, x in enumerate(tokens)][:40])]
            for row, tokens, labels in self.records
        }
        yield encoder_attention(self.model, texts)

    def _examples(self, instance: MaskedRecord) -> Iterator[Example]:
        vocabulary, (number, tokens, labels) = self.model.vocabulary, instance
        masks = [at for at in labels if tokens[at] == vocabulary.mask_id]
        if not (masks := [masks[n] for n in spread(len(masks), _MASKS_OF_EACH)]):
            return

        def spell(id_: int) -> str:
            text = vocabulary.decode([id_])  # which may be a part of a character's bytes
            return short(text if text and "\ufffd" not in text else vocabulary.tokens([id_])[0])

        for at, probabilities in zip(masks, self._probabilities(tokens, masks), strict=True):
            best = probabilities.topk(min(_FILLERS, len(probabilities))).indices.tolist()
            fillers = []
            for id_ in best:
                filler = Piece(spell(id_), note=f"{probabilities[id_]:.0%}")
                fillers += [filler._replace(mark="right" if id_ == labels[at] else ""), _GAP]
            before, after = tokens[max(0, at - _AROUND) : at], tokens[at + 1 : at + 1 + _AROUND]
            fields: dict[str, Marked] = {
                "Text": [
                    Piece(vocabulary.decode(before) + " "),
                    Piece(vocabulary.tokens([tokens[at]])[0], "masked"),
                    Piece(" " + vocabulary.decode(after)),
                ],
                "Hidden": [Piece(spell(labels[at]))],
                "Fillers": fillers,
            }
            figures = {"probability": 100 * float(probabilities[labels[at]])}
            kind = "right" if best[0] == labels[at] else "wrong"
            yield Example(f"Record {number:,}, token {at:,}", fields, figures, [kind])

    @inferring
    def _probabilities(self, tokens: list[int], positions: list[int]) -> Tensor:
        """(positions, vocabulary). The embeddings may have spare rows."""
        network = self.model.network
        assert isinstance(network, PretrainingHead)
        ((_, inputs),) = TextEncoder(self.model).batches([tokens], [positions])
        logits = network.word_logits(network(inputs)[0][: len(positions)])
        return torch.softmax(logits.float(), 1)[:, : len(self.model.vocabulary)].cpu()

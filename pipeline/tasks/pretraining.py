"""BERT's masked-LM and next-sentence pretraining."""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from heedful.pipeline.interchange.model import Model
from heedful.pipeline.networks.heads import BertForPretraining
from heedful.pipeline.networks.packed import Ints, Packed, as_indices
from heedful.pipeline.networks.vocabulary_loss import label_scores, vocabulary_loss
from heedful.pipeline.tasks.base import Examples, Suggestion, power_of_two
from heedful.pipeline.tasks.bert import BertTask
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.instances.masking import Masker
from heedful.preprocessing.prepare import prepare
from heedful.preprocessing.stages.pretraining import PretrainingStage
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.split import Split


class Instances(NamedTuple):
    packed: Packed
    segments: Tensor  # (T,)
    targets: Ints  # (M,) rows of `packed`
    labels: Tensor  # (M,)
    is_random_next: Tensor  # (B,)


class PretrainingExamples(Examples):
    def __init__(self, split: Split, masker: Masker, seed: int, fresh_masks: bool) -> None:
        super().__init__(split)
        self.masker, self.seed, self.fresh_masks = masker, seed, fresh_masks

    def to_train(self, indices: Ints, pass_index: int) -> Instances:
        if pass_index and self.fresh_masks:
            masked = self.masker.draw(self.split, indices, seed=self.seed, pass_index=pass_index)
        else:
            masked = self.masker.stored(self.split, indices)
        return Instances(
            Packed.from_flat(masked.tokens, masked.lengths),
            as_indices(self.split.ragged("segment_ids", indices)[0]),
            masked.positions,
            as_indices(masked.labels),
            torch.tensor(self.split.values("is_random_next", indices), dtype=torch.int64),
        )

    def counts(self, indices: Ints) -> list[int]:
        # Fresh masks are as many as the stored ones, up to rounding, and no rank draws them all.
        return [len(self.split.ragged("masked_lm_labels", indices)[0]), len(indices)]


class PretrainingTask(BertTask):
    stage = PretrainingStage
    monitor = "loss"
    network: BertForPretraining

    def __init__(self, model: Model, *, fresh_masks: bool = True) -> None:
        super().__init__(model)
        self.fresh_masks = fresh_masks
        self.next_sentence: bool = model.architecture["next_sentence"]

    @classmethod
    def architecture(cls, data: PreparedFolder, preset: dict[str, Any]) -> dict[str, Any]:
        pairs = data.settings["next_sentence"]
        encoder = cls.encoder(data, preset, pairs=pairs)
        return {"network": "bert_pretraining", **encoder, "next_sentence": pairs}

    @classmethod
    def suggest(
        cls, data: PreparedFolder, architecture: dict[str, Any], tuning: bool, passes: float | None
    ) -> Suggestion:
        root = float(data.train.lengths.sum(dtype=np.int64)) ** 0.5
        narrowness = min(1, 128 / architecture["width"])
        return Suggestion(
            batch_tokens=power_of_two(2 * root, 1_024, 131_072),
            epochs=3 if tuning else round(np.clip(20_000 / root, 3, 40)),
            dropout=0.1 if tuning or (passes or 0) > 20 else 0.0,
            lr=3e-4 * narrowness if tuning else 0.003 * narrowness**1.25,
            weight_decay=0.01,
        )

    def examples(self, data: PreparedFolder, split: Split, seed: int) -> Examples:
        return PretrainingExamples(split, Masker.of(data), seed, self.fresh_masks)

    def evaluate(self, data: PreparedFolder | None, **options: Any) -> dict[str, Any]:
        """Raw text becomes instances first, as the model's own data did."""
        if data is not None:
            return self.score_validation(data, options)
        with tempfile.TemporaryDirectory() as work:
            vocabulary, out = Path(work, "tokenizer.json"), Path(work, "data")
            self.model.vocabulary.save(vocabulary)
            settings = self.stage_settings(options)
            settings.update(vocabulary=str(vocabulary), out=str(out), valid_size=0, dupe_factor=1)
            stage = PretrainingStage(**settings)
            stage.keeps_duplicates = True
            prepare(stage)
            made = PreparedFolder.open(out)
            return self.score_split(made, made.train)

    def score_split(self, data: PreparedFolder, split: Split) -> dict[str, Any]:
        if (longest := int(split.lengths.max())) > self.model.architecture["max_positions"]:
            raise InputError(
                f"{data.path} has instances of {longest:,} tokens, and {self.model.origin} has "
                f"{self.model.architecture['max_positions']:,} positions. Use a lower max_length."
            )
        has_head = self.model.architecture["next_sentence"]
        self.next_sentence = has_head and data.settings["next_sentence"]
        return super().score_split(data, split)

    def losses(self, batch: Instances) -> tuple[Tensor, Tensor]:
        states, pair_logits = self.network(batch.packed, batch.segments, batch.targets)
        words, _ = vocabulary_loss(states, *self._word_table, batch.labels)
        pairs = torch.zeros_like(words)
        if self.next_sentence:
            pairs = nn.functional.cross_entropy(pair_logits, batch.is_random_next, reduction="sum")
        terms = torch.stack([words, pairs])
        return terms, terms

    def judge(self, batch: Instances, final: bool) -> list[list[float]]:
        states, pair_logits = self.network(batch.packed, batch.segments, batch.targets)
        loss, correct = label_scores(states, *self._word_table, batch.labels)
        targets = as_indices(batch.targets, loss.device)
        hidden = batch.packed.tokens[targets] == self.model.vocabulary.mask_id
        of_targets = torch.stack([torch.ones_like(loss), loss, correct, hidden, hidden * loss], 1)
        owners = np.searchsorted(np.cumsum(batch.packed.lengths), batch.targets, side="right")
        sums = np.zeros((len(pair_logits), 5))
        np.add.at(sums, owners, of_targets.cpu().numpy())
        pair_loss = nn.functional.cross_entropy(pair_logits, batch.is_random_next, reduction="none")
        of_pairs = torch.stack([pair_loss, pair_logits.argmax(1) == batch.is_random_next], 1)
        return list(np.hstack([sums, of_pairs.float().cpu().numpy()]).tolist())

    def metrics(self, judged: list[list[float]]) -> dict[str, Any]:
        totals = np.sum(judged, 0).tolist()
        targets, loss, correct, masks, mask_loss, pair_loss, pairs_correct = totals
        metrics = {
            "mlm_loss": loss / targets,
            "mask_loss": mask_loss / masks if masks else None,
            "mlm_accuracy": 100 * correct / targets,
        }
        if not self.next_sentence:
            return metrics | {"loss": loss / targets}
        return metrics | {
            "nsp_accuracy": 100 * pairs_correct / len(judged),
            "loss": loss / targets + pair_loss / len(judged),
        }

    @property
    def _word_table(self) -> tuple[Tensor, Tensor]:
        return self.network.bert.words.weight, self.network.word_bias

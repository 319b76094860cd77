"""BERT's masked-LM and next-sentence pretraining."""

import copy
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from heedful.pipeline.inference.scoring.references import validation_name
from heedful.pipeline.model import Model
from heedful.pipeline.networks.bert import INIT_STD, BertConfig
from heedful.pipeline.networks.heads.pretraining import PretrainingHead, PretrainingHeadConfig
from heedful.pipeline.networks.modernbert import ModernBert, ModernBertConfig
from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.ops.cross_entropy import label_scores, linear_cross_entropy
from heedful.pipeline.ops.encoder_input import EncoderInput
from heedful.pipeline.ops.filler import MARKED, NO_FILLER, SEQUENCES, Filler
from heedful.pipeline.ops.packed import Ints, Packed, as_indices, starts_of
from heedful.pipeline.reports.masks import MaskEvaluation, sample_of
from heedful.pipeline.schema import Range
from heedful.pipeline.tasks.base import Examples, Scores, Suggestion, Task, TaskConfig, power_of_two
from heedful.pipeline.tasks.bert import with_head
from heedful.pipeline.tasks.frequencies import counted_records, log_frequencies
from heedful.pipeline.tasks.neighbours import records_to_count, start_from_neighbours
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.instances.masking import Masker
from heedful.preprocessing.prepare import prepare
from heedful.preprocessing.stages.pretraining import PretrainingStage, ScoringStage
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.split import Split

MOST_MASKED = 0.9
FROM_TEXT_GAIN = 2  # times the paper's deviation, so that they outlast the first steps
SIZES = {"bert_tiny": 0, "bert_mini": 1e7, "bert_small": 5e7, "bert_base": 5e8, "bert_large": 3e10}


class Instances(NamedTuple):
    inputs: EncoderInput
    targets: Ints  # (M,) rows of the batch
    labels: Tensor  # (M,)
    is_random_next: Tensor  # (B,)
    lengths: Ints  # (B,) of the records, which may each be two sequences


class PretrainingExamples(Examples):
    def __init__(
        self,
        split: Split,
        data: PreparedFolder,
        seed: int,
        fresh_masks: bool,
        first_share: float,
        random_pairs_apart: bool = False,
    ) -> None:
        super().__init__(split)
        self.first_share, self.stored_share = first_share, data.settings["mask_share"]
        self.masker, self.seed, self.fresh_masks = Masker.of(data), seed, fresh_masks
        self.specials = data.vocabulary.template.overhead(1 + data.settings["next_sentence"])
        self.separator = data.vocabulary.end_id if random_pairs_apart else None

    def at(self, progress: float) -> Examples:
        if self.first_share == self.stored_share or not self.fresh_masks:
            return self
        share = self.first_share + progress * (self.stored_share - self.first_share)
        moved = copy.copy(self)
        moved.masker = replace(self.masker, share=share)
        return moved

    def train_batch(self, indices: Ints, epoch: int, filler: Filler = NO_FILLER) -> Instances:
        if self.fresh_masks and (epoch or self.masker.share != self.stored_share):
            masked = self.masker.draw(self.split, indices, seed=self.seed, epoch=epoch)
        else:
            masked = self.masker.stored(self.split, indices)
        is_random_next = np.array(self.split.values("is_random_next", indices), bool)
        batch = Packed.from_flat(masked.tokens, masked.lengths)
        if self.separator is not None and is_random_next.any():
            starts, separators = (
                starts_of(masked.lengths),
                np.flatnonzero(masked.tokens == self.separator),
            )
            seams = separators[np.searchsorted(separators, starts[is_random_next])] + 1
            lengths = np.diff(np.union1d(starts, seams), append=len(masked.tokens))
            batch = Packed.from_flat(masked.tokens, lengths)
        segments = self.split.ragged("segment_ids", indices)[0]
        return Instances(
            PretrainingHead.inputs(batch, segments, masked.positions, filler),
            masked.positions,
            filler.labels(as_indices(masked.labels), MARKED),
            filler.labels(as_indices(is_random_next), SEQUENCES),
            masked.lengths,
        )

    def counts(self, indices: Ints) -> list[int]:
        if self.masker.share != self.stored_share:
            return self.counts_from_lengths(indices)
        # Fresh masks are as many as the stored ones, up to rounding, and no rank draws them all.
        return [int(self.split.row_lengths("masked_lm_labels", indices).sum()), len(indices)]

    def counts_from_lengths(self, indices: Ints) -> list[int]:
        expected = self.masker.share * (self.split.lengths[indices] - self.specials)
        return [round(float(expected.clip(min=1).sum())), len(indices)]


@dataclass(frozen=True, kw_only=True)
class PretrainingConfig(TaskConfig):
    fresh_masks: bool = True
    first_mask_share: Annotated[float, Range(0.01, MOST_MASKED)] | None = None


class PretrainingTask(Task):
    stage = PretrainingStage
    config_type = PretrainingConfig
    monitor = "loss"
    sizes = SIZES
    same_in_a_mix = ("next_sentence", "whole_word", "mask_share")
    config: PretrainingConfig
    network: PretrainingHead

    def monitor_for(self, data: PreparedFolder) -> str:
        """The next-sentence head grows too sure of itself while the encoder still gains."""
        has_two_losses = self.monitor == "loss" and self.network.config.next_sentence
        return "mlm_loss" if has_two_losses else self.monitor

    @classmethod
    def architecture(cls, data: PreparedFolder, base: Architecture) -> Architecture:
        pairs = data.settings["next_sentence"]
        learns = isinstance(base.config, BertConfig) and base.config.learns_next_sentence
        head = PretrainingHeadConfig(
            next_sentence=pairs and learns, random_pairs_apart=pairs and not learns
        )
        return with_head(base, data, PretrainingHead, head, pairs=pairs)

    @classmethod
    def suggest(
        cls,
        data: PreparedFolder,
        architecture: Architecture,
        pretrained: bool,
        epochs: float | None,
    ) -> Suggestion:
        tokens = data.train.token_count
        narrowness = min(1, 128 / architecture.config.width)
        suggested = 3 if pretrained else round(np.clip(20_000 / tokens**0.5, 3, 40))
        batch_tokens, lr, weight_decay = 2 * tokens**0.5, 0.003, 0.01
        if isinstance(architecture.config, ModernBertConfig):
            # It has more targets in a batch, and its pre-norm bears a higher rate.
            in_the_run = (epochs or suggested) * tokens
            batch_tokens, lr = tokens**0.5 if pretrained else 5 * in_the_run**0.4, 0.005
            weight_decay = weight_decay if pretrained else 0.05
        return Suggestion(
            batch_tokens=power_of_two(batch_tokens, 1_024, 131_072),
            epochs=suggested,
            dropout=0.1 if pretrained or (epochs or 0) > 20 else 0.0,
            lr=3e-4 * narrowness if pretrained else lr * narrowness**1.25,
            weight_decay=weight_decay,
        )

    def examples(self, data: PreparedFolder, split: Split, seed: int) -> Examples:
        suggested = data.settings["mask_share"] * self.network.bert.config.extra_masking
        first = self.config.first_mask_share or min(suggested, MOST_MASKED)
        apart = self.network.config.random_pairs_apart
        return PretrainingExamples(split, data, seed, self.config.fresh_masks, first, apart)

    @classmethod
    @torch.no_grad()
    def start_from_data(cls, model: Model, data: PreparedFolder) -> None:
        """With the local start, the output bias begins at the words' log frequencies."""
        head = model.network
        assert isinstance(head, PretrainingHead)
        if head.bert.config.start == "local":
            masker = Masker.of(data)
            tokens, _ = masker.unmasked(data.train, counted_records(data.train))
            words = tokens[masker.is_ordinary[tokens]]
            head.word_bias.copy_(log_frequencies(words, len(head.word_bias)))

    @torch.no_grad()
    def start_embeddings(self, data: PreparedFolder) -> None:
        encoder, norm = self.network.bert, self.network.transform_norm
        if encoder.config.start == "local":
            tokens, _ = Masker.of(data).unmasked(data.train, records_to_count(data.train))
            if isinstance(encoder, ModernBert):  # whose channel 0 is a constant
                start_from_neighbours(encoder.words.weight[:, 1:], tokens)
            else:
                start_from_neighbours(encoder.words.weight.mul_(FROM_TEXT_GAIN), tokens)
            # They are also the output layer, whose first guess should be the frequencies.
            norm.weight.fill_(INIT_STD / encoder.words.weight.std())

    def evaluate_files(self, reading: dict[str, Any], **scoring: Any) -> MaskEvaluation:
        """Raw text becomes instances first, as the model's own data did."""
        with tempfile.TemporaryDirectory() as work:
            vocabulary, out = Path(work, "tokenizer.json"), Path(work, "data")
            self.model.vocabulary.save(vocabulary)
            settings = self.stage_settings(reading)
            settings.update(vocabulary=str(vocabulary), out=str(out), valid_size=0, dupe_factor=1)
            prepare(ScoringStage(**settings))
            made = PreparedFolder.open(out)
            return replace(self.evaluate_split(made, made.train), name=settings["input"])

    def evaluate_split(self, data: PreparedFolder, split: Split) -> MaskEvaluation:
        positions = self.network.bert.config.max_positions
        if (longest := int(split.lengths.max())) > positions:
            raise InputError(
                f"{data.path} has instances of {longest:,} tokens, and {self.model.origin} has "
                f"{positions:,} positions. Use a lower max_length."
            )
        results = self.results_of(data, split)
        scores = self.metrics(results)
        if not data.settings["next_sentence"]:
            scores.pop("nsp_accuracy", None)
            scores["loss"] = scores["mlm_loss"]
        return MaskEvaluation(
            name=validation_name(data),
            scores=scores,
            results=results,
            records=sample_of(split),
            model=self.model,
            entropy=data.report.get("unigram_entropy"),
        )

    def losses(self, batch: Instances) -> tuple[Tensor, Tensor]:
        states, pair_logits = self.network(batch.inputs)
        words, _ = linear_cross_entropy(states, *self._output_layer, batch.labels)
        pairs = torch.zeros_like(words)
        if self.network.config.next_sentence:
            pairs = nn.functional.cross_entropy(pair_logits, batch.is_random_next, reduction="sum")
        terms = torch.stack([words, pairs])
        return terms, terms

    def eval_step(self, batch: Instances, final: bool) -> list[list[float]]:
        states, pair_logits = self.network(batch.inputs)
        loss, correct = label_scores(states, *self._output_layer, batch.labels)
        targets = as_indices(batch.targets, loss.device)
        hidden = batch.inputs.tokens[targets] == self.model.vocabulary.mask_id
        of_targets = torch.stack([torch.ones_like(loss), loss, correct, hidden, hidden * loss], 1)
        owners = np.searchsorted(np.cumsum(batch.lengths), batch.targets, "right")
        sums = np.zeros((len(batch.lengths), 7))
        np.add.at(sums[:, :5], owners, of_targets.cpu().numpy())
        if self.network.config.next_sentence:
            labels = batch.is_random_next
            pair_loss = nn.functional.cross_entropy(pair_logits, labels, reduction="none")
            of_pairs = torch.stack([pair_loss, pair_logits.argmax(1) == labels], 1)
            sums[:, 5:] = of_pairs.float().cpu().numpy()
        return list(sums.tolist())

    def metrics(self, results: list[list[float]]) -> Scores:
        totals = np.sum(results, 0).tolist()
        targets, loss, correct, masks, mask_loss, pair_loss, pairs_correct = totals
        metrics = {
            "mlm_loss": loss / targets,
            "mask_loss": mask_loss / masks if masks else None,
            "mlm_accuracy": 100 * correct / targets,
        }
        if not self.network.config.next_sentence:
            return metrics | {"loss": loss / targets}
        return metrics | {
            "nsp_accuracy": 100 * pairs_correct / len(results),
            "loss": loss / targets + pair_loss / len(results),
        }

    @property
    def _output_layer(self) -> tuple[Tensor, Tensor]:
        return self.network.bert.words.weight, self.network.word_bias

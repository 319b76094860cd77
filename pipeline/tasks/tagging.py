"""A tag for each word, from its first piece."""

from typing import Any, NamedTuple

from torch import Tensor, nn

from heedful.pipeline.inference.predictors.tagging import Tagger
from heedful.pipeline.inference.scoring.label_scores import scores_by_tag, tag_scores
from heedful.pipeline.networks.heads.tagging import TaggingHead, TaggingHeadConfig
from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.ops.encoder_input import EncoderInput
from heedful.pipeline.ops.filler import MARKED, NO_FILLER, Filler
from heedful.pipeline.ops.packed import Ints, as_indices, starts_of
from heedful.pipeline.reports.tags import TagEvaluation
from heedful.pipeline.tasks.base import Scores
from heedful.pipeline.tasks.bert import with_head
from heedful.pipeline.tasks.labelled import LabelledExamples, LabelledTask
from heedful.preprocessing.cleaning.labels import marks_entities
from heedful.preprocessing.stages.tagging import (
    SPAN_COLUMNS,
    WORD_COLUMNS,
    KnownTags,
    Tagged,
    TaggingStage,
)
from heedful.preprocessing.storage.prepared import PreparedFolder


class TaggedWindows(NamedTuple):
    inputs: EncoderInput
    tags: Tensor  # (words,)


class TaggingExamples(LabelledExamples):
    def train_batch(self, indices: Ints, epoch: int, filler: Filler = NO_FILLER) -> TaggedWindows:
        positions, counts = self.split.ragged("tag_positions", indices)
        words = starts_of(self.split.lengths[indices]).repeat(counts) + positions
        tags = as_indices(self.split.ragged("tags", indices)[0])
        return TaggedWindows(self.inputs(indices, filler, words), filler.labels(tags, MARKED))

    def counts(self, indices: Ints) -> list[int]:
        return [int(self.split.row_lengths("tags", indices).sum())]


class TaggingTask(LabelledTask):
    stage = TaggingStage
    examples_type = TaggingExamples

    @property
    def monitor(self) -> str:
        return "f1" if self._by_entity else "accuracy"

    @property
    def _by_entity(self) -> bool:
        return marks_entities(self.model.labels or ())

    @classmethod
    def architecture(cls, data: PreparedFolder, base: Architecture) -> Architecture:
        head = TaggingHeadConfig(outputs=len(data.info["labels"]))
        return with_head(base, data, TaggingHead, head, pairs=False)

    def stage_settings(self, reading: dict[str, Any]) -> dict[str, Any]:
        """A file may have spans where the model's data had words, or the other way round."""
        unused: tuple[str, ...] = ()
        if reading.keys() & SPAN_COLUMNS:
            unused = WORD_COLUMNS
        elif reading.keys() & WORD_COLUMNS or reading.get("format") in ("conll", "conllu"):
            unused = SPAN_COLUMNS
        return super().stage_settings(dict.fromkeys(unused) | reading)

    def losses(self, batch: TaggedWindows) -> tuple[Tensor, Tensor]:
        logits = self.network(batch.inputs)
        loss = nn.functional.cross_entropy(logits, batch.tags, reduction="sum")[None]
        return loss, loss

    def eval_step(self, batch: list[Tagged], final: bool) -> list[tuple[list[str], list[str]]]:
        predicted = Tagger(self.model).tags([record.words for record in batch])
        known = KnownTags(self.model.info)
        wanted = ([known.spelled(tag) for tag in record.tags] for record in batch)
        return list(zip(wanted, predicted, strict=True))

    def metrics(self, results: list[tuple[list[str], list[str]]]) -> Scores:
        by_entity = self._by_entity
        return tag_scores(results, by_entity=by_entity) | scores_by_tag(
            results, by_entity=by_entity
        )

    def evaluation(self, **fields: Any) -> TagEvaluation:
        return TagEvaluation(**fields)

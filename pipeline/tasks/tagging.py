"""A tag for each word, from its first piece."""

from bisect import bisect_left
from itertools import chain, pairwise
from typing import Any, NamedTuple

from torch import Tensor, nn

from heedful.pipeline.inference.predictors.base import Prediction
from heedful.pipeline.inference.predictors.tagging import Tagger
from heedful.pipeline.inference.scoring.label_scores import TagResult, tag_scores
from heedful.pipeline.model import Model
from heedful.pipeline.networks.heads.tagging import TaggingHead, TaggingHeadConfig
from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.ops.encoder_input import EncoderInput
from heedful.pipeline.ops.filler import MARKED, NO_FILLER, Filler
from heedful.pipeline.ops.packed import Ints, as_indices, starts_of
from heedful.pipeline.reports.tags import TagEvaluation
from heedful.pipeline.tasks.base import Scores, TaskConfig
from heedful.pipeline.tasks.bert import with_head
from heedful.pipeline.tasks.labelled import LabelledExamples, LabelledTask
from heedful.preprocessing.cleaning.labels import Entity, marks_entities
from heedful.preprocessing.cleaning.spans import Bounds, align
from heedful.preprocessing.readers.spans import EntitySpan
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

    def __init__(self, model: Model, config: TaskConfig | None = None) -> None:
        super().__init__(model, config)
        if "splitting" in model.info:  # an export keeps the settings alone
            model.info = dict(model.info)
            model.settings = model.settings | {"splitting": model.info.pop("splitting")}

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

    def eval_step(self, batch: list[Tagged], final: bool) -> list[TagResult]:
        tagger, known, results = Tagger(self.model), KnownTags(self.model.info), []
        queries = list(map(tagger.query_of, batch))
        for record, query, given in zip(batch, queries, tagger.predict(queries), strict=True):
            if record.text:
                results.append(_by_spans(record, given, tagger.words(query)[1], known))
            else:
                wanted = list(map(known.spelled, record.tags))
                result = TagResult.of(wanted, given["tags"], by_entity=self._by_entity)
                results.append(result._replace(words=record.words))
        return results

    def metrics(self, results: list[TagResult]) -> Scores:
        return tag_scores(results, by_entity=self._by_entity)

    def evaluation(self, **fields: Any) -> TagEvaluation:
        return TagEvaluation(**fields)


def _by_spans(record: Tagged, given: Prediction, bounds: Bounds, known: KnownTags) -> TagResult:
    """Words are cut again at the true spans' edges, so an entity is right only to the character."""
    text = record.text
    true = {EntitySpan(x["start"], x["end"], known.entity_type(x["type"])) for x in record.spans}
    found = [EntitySpan(x["start"], x["end"], x["type"]) for x in given["entities"]]
    edges = sorted({*chain(*bounds), *(edge for span in true for edge in span[:2])})
    cuts = [(start, end) for start, end in pairwise(edges) if text[start:end].strip()]
    starts = [start for start, _ in cuts]
    sides = (
        [Entity(x.type, bisect_left(starts, x.start), bisect_left(starts, x.end) - 1) for x in side]
        for side in (sorted(true), found)
    )
    wanted, words = align(text, true, bounds).tags, [text[start:end] for start, end in cuts]
    return TagResult(wanted, given["tags"], next(sides), next(sides), words)

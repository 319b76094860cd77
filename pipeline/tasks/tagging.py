"""A tag for each word, from its first piece."""

from typing import Any, NamedTuple

from torch import Tensor, nn

from heedful.pipeline.inference.bert_head import Inputs
from heedful.pipeline.inference.label_scores import tag_scores
from heedful.pipeline.inference.tagger import Tagger
from heedful.pipeline.interchange.model import Model
from heedful.pipeline.networks.packed import Ints, as_indices, starts_of
from heedful.pipeline.tasks.base import Examples
from heedful.pipeline.tasks.labelled import LabelledExamples, LabelledTask
from heedful.preprocessing.cleaning.labels import marks_entities
from heedful.preprocessing.stages.tagging import Tagged, TaggingStage
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.split import Split


class Sentences(NamedTuple):
    inputs: Inputs
    words: Ints  # (W,) rows of the batch
    tags: Tensor  # (W,)


class TaggingExamples(LabelledExamples):
    def to_train(self, indices: Ints, pass_index: int) -> Sentences:
        inputs = self.inputs(indices)
        positions, counts = self.split.ragged("tag_positions", indices)
        words = starts_of(inputs.packed.lengths).repeat(counts) + positions
        return Sentences(inputs, words, as_indices(self.split.ragged("tags", indices)[0]))

    def counts(self, indices: Ints) -> list[int]:
        return [len(self.split.ragged("tags", indices)[0])]


class TaggingTask(LabelledTask):
    stage = TaggingStage

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.tagger = Tagger(model)
        self.by_entity = marks_entities(model.info["labels"])
        self.monitor = "f1" if self.by_entity else "accuracy"

    @classmethod
    def architecture(cls, data: PreparedFolder, preset: dict[str, Any]) -> dict[str, Any]:
        encoder = cls.encoder(data, preset, pairs=False)
        return {"network": "bert_tagging", **encoder, "outputs": len(data.info["labels"])}

    def examples(self, data: PreparedFolder, split: Split, seed: int) -> Examples:
        return TaggingExamples(split, self.stage)

    def losses(self, batch: Sentences) -> tuple[Tensor, Tensor]:
        logits = self.network(*batch.inputs, batch.words)
        loss = nn.functional.cross_entropy(logits, batch.tags, reduction="sum")[None]
        return loss, loss

    def judge(self, batch: list[Tagged], final: bool) -> list[tuple[list[str], list[str]]]:
        predicted = self.tagger.tags([record.words for record in batch])
        return list(zip((record.tags for record in batch), predicted, strict=True))

    def metrics(self, judged: list[tuple[list[str], list[str]]]) -> dict[str, Any]:
        return tag_scores(judged, by_entity=self.by_entity)

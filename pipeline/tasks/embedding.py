"""Training an embedder, and scoring it or a reranker on a search."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from heedful.pipeline.inference.predictors.embedding import Embedder
from heedful.pipeline.inference.scoring.label_scores import correlations
from heedful.pipeline.inference.scoring.ranking import Search
from heedful.pipeline.networks.heads.embedding import EmbeddingHead, EmbeddingHeadConfig
from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.reports.classes import Classified
from heedful.pipeline.reports.evaluation import Evaluation, means
from heedful.pipeline.reports.rankings import SearchEvaluation, SimilarityEvaluation, with_rankings
from heedful.pipeline.tasks.base import Scores, Suggestion, power_of_two
from heedful.pipeline.tasks.bert import with_head
from heedful.pipeline.tasks.contrastive import SCALE, ContrastiveTask
from heedful.pipeline.tasks.labelled import FEW_RECORDS, FEWEST_STEPS
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.files import find_files
from heedful.preprocessing.readers.queries import Query, QuerySource, read_texts
from heedful.preprocessing.stages.classification import Labelled, value_of
from heedful.preprocessing.stages.embedding import EmbeddingStage, as_read
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.tokenization.embedders import DOCUMENT, QUERY, Embedding
from heedful.preprocessing.utils.arrays import Array
from heedful.preprocessing.utils.progress import status

log = logging.getLogger(__name__)

PAIRS_IN_A_STEP = (32, 256)
STEPS_IN_AN_EPOCH = 200
OVERFITTING = 2.5  # epochs; in fewer, dropout only slows a published model down

Embed = Callable[[list[str]], Tensor]  # of texts that have their prompts, to vectors of length 1


class EmbeddingTask(ContrastiveTask):
    stage = EmbeddingStage
    scoring_options = ("corpus",)
    network: EmbeddingHead
    _corpus: str | None = None

    @property
    def monitor(self) -> str:
        return "spearman" if self.model.settings.get("label") else "ndcg_at_10"

    def monitor_for(self, data: PreparedFolder) -> str:
        """Among few passages, a published embedder ranks all right from the start."""
        is_small = data.valid is not None and len(data.valid) < FEW_RECORDS
        return "loss" if is_small and not data.settings["label"] else self.monitor

    @classmethod
    def architecture(cls, data: PreparedFolder, base: Architecture) -> Architecture:
        embedding = Embedding(**data.info.get("embedding", {"normalize": True}))
        config = EmbeddingHeadConfig(embedding=embedding)
        if isinstance(base.head_config, EmbeddingHeadConfig):
            config, theirs = replace(base.head_config, pooler=False), base.head_config.embedding
            if (theirs.prompts, theirs.lowercase) != (embedding.prompts, embedding.lowercase):
                raise InputError(
                    f"{data.path} was prepared with other prompts or another case than init= "
                    "reads. Prepare it with that checkpoint as vocabulary=."
                )
        return with_head(base, data, EmbeddingHead, config, pairs=False)

    @classmethod
    def suggest(
        cls,
        data: PreparedFolder,
        architecture: Architecture,
        pretrained: bool,
        epochs: float | None,
    ) -> Suggestion:
        """A larger step has more negatives."""
        pairs, tokens = len(data.train), data.train.token_count
        in_a_step = np.clip(pairs / STEPS_IN_AN_EPOCH, *PAIRS_IN_A_STEP)
        batch_tokens = power_of_two(in_a_step * tokens / pairs, 128, 2**18)
        length = min(max(2, math.ceil(FEWEST_STEPS * batch_tokens / tokens)), 10)
        usual = super().suggest(data, architecture, pretrained, epochs)
        is_brief = pretrained and not data.settings["label"] and (epochs or length) < OVERFITTING
        dropout = 0.0 if is_brief else usual.dropout
        return usual._replace(batch_tokens=batch_tokens, epochs=length, dropout=dropout)

    @classmethod
    def learning_rates(cls, data: PreparedFolder) -> tuple[float, ...]:
        """A model that embeds already has more to lose."""
        return (1.5e-4, 1.5e-5, 1e-5) if "embedding" in data.info else (3e-4, 3e-5, 2e-5)

    def eval_step(self, batch: list[Labelled], final: bool) -> list[Any]:
        """Each record with its texts' vectors. It takes all records to search."""
        texts = [as_read(record, self.network.config.embedding) for record in batch]
        vectors = iter(_embedded(Embedder(self.model, prompt="none"), [*chain(*texts)]).numpy())
        return [
            (x, dict(zip(row, vectors, strict=False))) for x, row in zip(batch, texts, strict=True)
        ]

    def metrics(self, results: list[tuple[Labelled, dict[str, Array]]]) -> Scores:
        known = {text: vector for _, vectors in results for text, vector in vectors.items()}

        def embed(texts: list[str]) -> Tensor:
            return torch.from_numpy(np.stack([known[text] for text in texts]))

        return self._scored("", [record for record, _ in results], embed).scores

    def evaluate(self, data: PreparedFolder | None, options: dict[str, Any]) -> Evaluation:
        self._corpus = options.get("corpus")
        self._reading = self.model.settings | {"encoding": None} | options
        return super().evaluate(data, options)

    def stage_settings(self, reading: dict[str, Any]) -> dict[str, Any]:
        """A test set need not have the labels or the negatives that training had."""
        settings = super().stage_settings(reading)
        stage = EmbeddingStage(**settings)
        for key, other in ("label", "negative"), ("negative", "label"):
            is_stale = other in reading or stage.lacks(stage.input or "", settings.get(key))
            settings[key] = reading.get(key, None if is_stale else settings.get(key))
        return settings

    def _evaluate(self, name: str, records: list[Labelled]) -> Evaluation:
        embedder = Embedder(self.model, prompt="none")
        with status("Scoring"):
            evaluation = self._scored(name, records, partial(_embedded, embedder))
        if embedder.cut:
            log.warning(f"Texts cut to max_length={self.model.max_length}: {embedder.cut:,}.")
        return evaluation

    def _scored(self, name: str, records: list[Labelled], embed: Embed) -> Evaluation:
        if records[0].label and self._corpus is None:
            return self._compared(name, records, embed)
        search, written = Search(records, self._passages), self.network.config.embedding.written
        queries = SCALE * embed([written(query, QUERY) for query in search.records])
        found, losses = search.best(
            lambda xs: queries @ embed([written(x, DOCUMENT) for x in xs]).T
        )
        return replace(self._searched(name, search, found, loss=losses), model=self.model)

    def _searched(self, name: str, search: Search, found: Any, **more: Array) -> Evaluation:
        by_record = search.scores(found) | more
        return SearchEvaluation(
            name=name,
            scores=means(by_record),
            by_record=by_record,
            results=list(found),
            records=list(search.records.values()),
            search=search,
        )

    def _compared(self, name: str, records: list[Labelled], embed: Embed) -> Evaluation:
        embedding = self.network.config.embedding
        vectors = embed([text for each in records for text in as_read(each, embedding)]).double()
        cosines = (vectors[::2] * vectors[1::2]).sum(1).numpy()
        labels = np.array([value_of(record.label) for record in records])
        values = labels.mean() + (cosines - cosines.mean()) * labels.std() / (cosines.std() or 1)
        results = [Classified(*each, 0, 1) for each in zip(labels, values, strict=True)]
        scores = correlations(labels, cosines)
        evaluation = SimilarityEvaluation(
            name=name, scores=scores, results=results, records=records, model=self.model
        )
        return with_rankings(evaluation, labels > 0, cosines)

    def _passages(self) -> Iterator[str]:
        """Of corpus=: lines, or a table with the column of text_pair= or one named text."""
        for path in find_files(self._corpus) if self._corpus else ():
            column, header, encoding = map(self._reading.get, ("text_pair", "header", "encoding"))
            source = QuerySource(
                path=path, text=column, header=header, encoding=encoding, inherited=True
            )
            try:
                yield from (x.texts[0].strip() for x in read_texts(source, False) if not x.is_blank)
            except InputError as error:
                raise InputError(f"A table of corpus= needs the column {column}. {error}") from None


def _embedded(embedder: Embedder, texts: list[str]) -> Tensor:
    rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}
    vectors = nn.functional.normalize(embedder.embed([Query([text]) for text in rows]))
    return vectors[[rows[text] for text in texts]]

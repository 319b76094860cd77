"""A class or a number for a text or a pair."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from heedful.pipeline.inference.predictors.base import Prediction, TaskPredictor
from heedful.pipeline.model import inferring
from heedful.pipeline.networks.heads.classification import ClassificationHead
from heedful.pipeline.ops.encoder_input import Windows
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.queries import Query, QuerySource, read_texts
from heedful.preprocessing.tokenization.windows import text_windows

T = TypeVar("T")


class Classifier(TaskPredictor):
    task = "classification"

    @property
    def pairs(self) -> bool | None:
        """Whether it reads pairs. An imported model does not tell."""
        settings = self.model.settings
        return settings["text_pair"] is not None if "text_pair" in settings else None

    def read(self, source: QuerySource) -> Iterator[Query]:
        return read_texts(source.or_columns_of(self.model.settings), self.pairs)

    @inferring
    def logits(self, queries: Sequence[Query]) -> Tensor:
        """(N, outputs), on the CPU."""
        for query in queries:
            if self.pairs is not None and len(query.texts) != 1 + self.pairs:
                raise InputError(
                    f"{query.where or 'The input'} does not fit this model, which "
                    f"was trained on {'pairs of texts' if self.pairs else 'single texts'}."
                )
        network = self.model.network
        assert isinstance(network, ClassificationHead)
        windows = self.windows(queries)
        sequences = [*chain(*windows)]
        # fp32 cannot hold labels that lie close together and far from 0, such as times.
        logits = torch.empty(len(sequences), network.config.outputs, dtype=torch.float64)
        for chosen, inputs in self.batches(sequences):
            logits[chosen] = network(inputs).cpu()
        if len(sequences) > len(queries):
            # Windows are pooled before the calibration, which an export has in its weights.
            scale = self.model.settings.get("folded_scale", 1)
            counts = np.array([*map(len, windows)])
            logits = scale * network.of_whole_texts(logits / scale, Windows.of(counts))
        return network.in_label_units(logits)

    def windows(self, queries: Sequence[Query]) -> list[list[list[int]]]:
        """Each query's inputs."""
        if not self.model.settings.get("windows"):
            return [[ids] for ids in super().encode(queries)]
        for query in queries:
            self.require_readable(query)
        return [*text_windows(self.vocabulary, [each.texts for each in queries], self.max_length)]

    def encode(self, queries: Sequence[Query]) -> list[list[int]]:
        return [windows[0] for windows in self.windows(queries)]

    def logits_in_parts(self, records: Sequence[T]) -> Iterator[tuple[Sequence[T], Tensor]]:
        """For records with `texts`, so that memory does not grow with both them and the labels."""
        for first in range(0, len(records), self.most_at_once):
            part = records[first : first + self.most_at_once]
            yield part, self.logits(list(map(self.query_of, part)))

    def calibrated(self, logits: Tensor) -> Tensor:
        if (fitted := self.model.settings.get("calibration")) is None:
            return logits
        return logits.new_tensor(fitted["bias"]).add(logits, alpha=fitted["scale"])

    def decided(self, calibrated: Tensor) -> Tensor:
        """(N,) classes. A rare one's offset lets it win without being the likeliest."""
        offsets = self.model.settings.get("decision_offsets", 0)
        return (calibrated + calibrated.new_tensor(offsets)).argmax(1)

    def predict(self, queries: Sequence[Query]) -> list[Prediction]:
        logits, labels = self.calibrated(self.logits(queries)), self.model.labels
        if labels is None:
            return [{"value": value} for value in logits[:, 0].tolist()]
        chosen, probabilities = self.decided(logits).tolist(), logits.softmax(1).tolist()
        return [
            {"label": labels[best], "probabilities": dict(zip(labels, row, strict=True))}
            for best, row in zip(chosen, probabilities, strict=True)
        ]

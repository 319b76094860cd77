"""The labels of a text or a pair whose probability reaches the model's threshold."""

from collections.abc import Sequence

from heedful.pipeline.inference.predictors.base import Prediction
from heedful.pipeline.inference.predictors.classification import Classifier
from heedful.preprocessing.readers.queries import Query


class MultiLabeller(Classifier):
    task = "multilabel"

    @property
    def threshold(self) -> float:
        return float(self.model.settings.get("threshold", 0.5))

    def predict(self, queries: Sequence[Query]) -> list[Prediction]:
        labels, threshold = self.model.info["labels"], self.threshold
        rows = (dict(zip(labels, p, strict=True)) for p in self.logits(queries).sigmoid().tolist())
        return [
            {"labels": [label for label in row if row[label] >= threshold], "probabilities": row}
            for row in rows
        ]

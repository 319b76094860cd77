"""Scoring a pair classifier by how it reorders the passages that BM25 finds."""

from heedful.pipeline.inference.predictors.classification import Classifier
from heedful.pipeline.inference.scoring.ranking import Search
from heedful.pipeline.model import Model
from heedful.pipeline.reports.evaluation import Evaluation
from heedful.pipeline.tasks.embedding import EmbeddingTask
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.queries import Query
from heedful.preprocessing.stages.classification import Labelled
from heedful.preprocessing.utils.progress import track

RERANKED = 30  # passages for each query


class Reranking(EmbeddingTask):
    def __init__(self, model: Model, positive: int) -> None:
        """`positive` is the output that says that a passage is relevant."""
        super().__init__(model)
        if len(model.labels or ()) > 2:
            raise InputError(f"{model.origin} has over two classes, so it cannot rank passages.")
        self.positive = positive

    def _evaluate(self, name: str, records: list[Labelled]) -> Evaluation:
        search, classifier, found = Search(records, self._passages), Classifier(self.model), []
        candidates = list(zip(search.records, search.by_bm25(RERANKED), strict=True))
        for query, row in track(candidates, "Scoring"):
            passages = row[row != ""]
            logits = classifier.logits([Query([query, passage]) for passage in passages])
            scores = (logits.log_softmax(1) if self.model.labels else logits)[:, self.positive]
            found.append(passages[scores.argsort(descending=True, stable=True).numpy()])
        return self._searched(name, search, found)

"""The worst queries of a search, and how similarities follow their labels."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from heedful.pipeline.inference.scoring.label_scores import correlations
from heedful.pipeline.inference.scoring.ranking import DEPTH, Search, ranking_scores
from heedful.pipeline.reports.classes import ValueEvaluation, where
from heedful.pipeline.reports.evaluation import Evaluation, Scores, Trivial, means
from heedful.preprocessing.reporting.blocks import Example, Piece, Section, clipped, plain
from heedful.preprocessing.utils.arrays import Array


@dataclass(frozen=True, kw_only=True)
class SearchEvaluation(Evaluation):
    """A record is the first of its query, and its result is the passages that were found."""

    search: Search

    @property
    def main_score(self) -> str:
        return "ndcg_at_10"

    def scores_of(self, rows: Array) -> Scores:
        return {}  # all are `by_record`

    def trivial(self) -> Trivial:
        scores = means(self.search.scores(self.search.by_bm25()))
        return Trivial("ranks by shared words (BM25)", scores, self.main_score)

    def notes(self) -> Iterator[str]:
        yield "A record is a distinct query. Recall is the share of its passages that is found."

    def sections(self) -> Iterator[Section]:
        reciprocal = self.by_record["mrr_at_10"]
        order = np.argsort(reciprocal, kind="stable")[: np.count_nonzero(reciprocal < 100)]

        def mistake(row: int) -> Example:
            record, score = self.records[row], reciprocal[row]
            fields = {"Query": plain(record.texts[0])}
            fields["Expected"] = [Piece(clipped(record.texts[1]), "missed")]
            fields["Found first"] = [Piece(clipped(self.results[row][0]), "wrong")]
            return Example(where(record, row), fields, {"reciprocal rank": score})

        def kind(score: float) -> str:
            return f"at rank {round(100 / score)}" if score else f"not in the first {DEPTH}"

        kinds = {row: [kind(reciprocal[row])] for row in order.tolist()}
        yield self.listed(kinds, mistake, "The worst queries come first.")


@dataclass(frozen=True, kw_only=True)
class SimilarityEvaluation(ValueEvaluation):
    def scores_of(self, rows: Array) -> Scores:
        return correlations(*(column[rows] for column in self.columns[:2]))

    def trivial(self) -> Trivial:
        return Trivial("finds all pairs alike", {"pearson": 0.0, "spearman": 0.0}, "spearman")

    def notes(self) -> Iterator[str]:
        yield "A predicted value is the cosine, brought to the labels' mean and deviation."

    def attention(self, first: Array) -> Section:
        return Section("Attention", [])  # the model never reads a pair at once


def with_rankings(evaluation: Evaluation, relevant: Array, scores: Array) -> Evaluation:
    """Where most pairs are a query's candidates, relevant and not, it adds how they are ranked."""
    rows_of: dict[str, list[int]] = defaultdict(list)
    for row in np.lexsort((relevant, -scores)).tolist():  # a tie counts against it
        rows_of[evaluation.records[row].texts[0]].append(row)
    lists = [rows for rows in rows_of.values() if 0 < relevant[rows].sum() < len(rows)]
    if 2 * sum(map(len, lists)) <= len(relevant):
        return evaluation
    hits = [relevant[rows].tolist() for rows in lists]
    by_record = {}
    for name, values in ranking_scores(hits, list(map(sum, hits))).items():
        by_record[name] = np.full(len(relevant), np.nan)
        by_record[name][list(map(min, lists))] = values
    return replace(evaluation, scores=evaluation.scores | means(by_record), by_record=by_record)

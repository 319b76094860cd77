"""Search for each query's passages, by any scores or by BM25, and how well they are ranked."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import torch
from torch import Tensor, nn

from heedful.preprocessing.cleaning.selection import text_key
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.stages.classification import Labelled, value_of
from heedful.preprocessing.tokenization.training import CJK_CHARACTER
from heedful.preprocessing.utils.arrays import Array, offsets_of

DEPTH = 10
_SCORES_AT_ONCE, _PASSAGES_AT_ONCE = 2**24, (64, 1_024)
_K1, _B = 1.2, 0.75  # Lucene's


def ranking_scores(hits: Sequence[Sequence[bool]], relevant: Sequence[int]) -> dict[str, Array]:
    """Of each query, from which of its ranked passages are relevant, and how many it has in all."""
    top = np.zeros((len(hits), DEPTH))
    for row, each in zip(top, hits, strict=True):
        row[: len(each)] = each[:DEPTH]
    ranks = np.arange(1, DEPTH + 1)
    gains = 1 / np.log2(1 + ranks)
    return {
        "recall_at_1": 100 * top[:, 0] / relevant,
        "recall_at_10": 100 * top.sum(1) / relevant,
        "mrr_at_10": 100 * (top / ranks).max(1),
        "ndcg_at_10": 100 * (top @ gains / gains.cumsum()[np.minimum(relevant, DEPTH) - 1]),
    }


class Search:
    """Among the records' distinct passages and a corpus, of which it keeps only a hash of each."""

    def __init__(self, records: Iterable[Labelled], corpus: Callable[[], Iterable[str]]) -> None:
        self._corpus, self._passages = corpus, dict[int, str]()
        self.records: dict[str, Labelled] = {}  # the first of each query
        self.relevant: dict[str, set[str]] = defaultdict(set)
        for record in records:
            query, *passages = record.texts
            passages = [self._passages.setdefault(text_key(text), text) for text in passages]
            if not record.label or value_of(record.label) > 0:
                self.records.setdefault(query, record)
                self.relevant[query].add(passages[0])
        if not self.records:
            raise InputError("No label is above 0, so no passage is relevant to its query.")

    def _distinct(self) -> Iterator[str]:
        yield from self._passages.values()
        seen = set(self._passages)
        for passage in self._corpus():
            if (key := text_key(passage)) not in seen:
                seen.add(key)
                yield passage

    def best(
        self, scores_of: Callable[[list[str]], Tensor], depth: int = DEPTH
    ) -> tuple[Array, Array]:
        """The (Q, depth) best passages, and the (Q,) loss of a softmax over all.

        `scores_of` gives (Q, passages). Where there are too few, the rest are empty texts.
        """
        rows, askers = {query: row for row, query in enumerate(self.records)}, defaultdict(list)
        for query, passages in self.relevant.items():
            for passage in passages:
                askers[passage].append(rows[query])
        top, found = (
            torch.full((len(rows), depth), -np.inf),
            np.full((len(rows), depth), "", object),
        )
        of_all, of_relevant = torch.full((2, len(rows)), -np.inf)
        size = int(np.clip(_SCORES_AT_ONCE // len(rows), *_PASSAGES_AT_ONCE))
        remaining = self._distinct()
        while chunk := list(islice(remaining, size)):
            scores = scores_of(chunk)
            for column, passage in enumerate(chunk):
                if asking := askers.get(passage, []):
                    of_relevant[asking] = of_relevant[asking].logaddexp(scores[asking, column])
                if passage in rows and rows[passage] not in asking:  # a query would find itself
                    scores[rows[passage], column] = -np.inf
            of_all = of_all.logaddexp(scores.logsumexp(1))
            top, places = torch.cat([top, scores], 1).topk(depth)
            earlier = np.take_along_axis(found, places.numpy().clip(max=depth - 1), 1)
            later = np.array(chunk, object)[(places.numpy() - depth).clip(min=0)]
            found = np.where(places.numpy() < depth, earlier, later)
        found[top.isneginf().numpy()] = ""
        return found, (of_all - of_relevant).clamp(min=0).double().numpy()

    def scores(self, found: Iterable[Iterable[str]]) -> dict[str, Array]:
        wanted = self.relevant.values()
        hits = [[x in relevant for x in row] for row, relevant in zip(found, wanted, strict=True)]
        return ranking_scores(hits, list(map(len, wanted)))

    def by_bm25(self, depth: int = DEPTH) -> Array:
        """It reads the passages twice, and counts only the words that a query has."""
        terms: dict[str, int] = {}
        asked = [[terms.setdefault(x, len(terms)) for x in _words(query)] for query in self.records]
        flat = torch.tensor([*chain.from_iterable(asked)], dtype=torch.int64)
        offsets = torch.from_numpy(offsets_of(np.array(list(map(len, asked))))[:-1]).long()
        holders, passages, total = Counter[str](), 0, 0
        for words in map(_words, self._distinct()):
            holders.update(terms.keys() & words)
            passages, total = passages + 1, total + len(words)
        rarities = np.log((passages + 1) / (np.array([holders[term] for term in terms]) + 0.5))

        def scores_of(chunk: list[str]) -> Tensor:
            weights = np.zeros((1 + len(terms), len(chunk)), np.float32)
            for column, words in enumerate(map(_words, chunk)):
                known = np.array([terms[word] for word in words if word in terms], int)
                known, counts = np.unique(known, return_counts=True)
                damping = _K1 * (1 - _B + _B * len(words) * passages / max(1, total))
                weights[known, column] = rarities[known] * counts / (counts + damping)
            return nn.functional.embedding_bag(flat, torch.from_numpy(weights), offsets, mode="sum")

        return self.best(scores_of, depth)[0]


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", CJK_CHARACTER.sub(r" \g<0> ", text.casefold()))

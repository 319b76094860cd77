"""A tag for each word, and the entities that the tags mark."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, islice
from statistics import fmean
from sys import intern
from typing import Any

from heedful.pipeline.inference.predictors.base import Prediction, TaskPredictor
from heedful.pipeline.model import inferring
from heedful.preprocessing.cleaning.labels import entities, marks_entities
from heedful.preprocessing.cleaning.spans import Bounds, Splitting, word_bounds
from heedful.preprocessing.readers.queries import Query, QuerySource, read_sentences
from heedful.preprocessing.tokenization.offsets import words_of
from heedful.preprocessing.tokenization.windows import word_windows

_WINDOWS_AT_ONCE = 4_096


class Tagger(TaskPredictor):
    task = "tagging"
    reads_blanks = True

    @property
    def _knows_spans(self) -> bool:
        return self.model.settings.get("spans") is not None

    def read(self, source: QuerySource) -> Iterator[Query]:
        source = replace(source, exact=self._knows_spans)
        return read_sentences(source.or_columns_of(self.model.settings), self.model.info["labels"])

    def query_of(self, record: Any) -> Query:
        return Query([record.text]) if record.text else Query(record.words, is_split=True)

    def encode(self, queries: Sequence[Query]) -> list[list[int]]:
        sentences = ([text[a:b] for a, b in spans] for text, spans in map(self.words, queries))
        windows = (word_windows(self.vocabulary, words, self.max_length) for words in sentences)
        empty = self.vocabulary.template.frame([])
        return [next((window.ids for window in each), empty) for each in windows]

    @inferring
    def tags(self, sentences: Sequence[Sequence[str]]) -> list[tuple[list[str], list[float]]]:
        """Each sentence's tags, and their probabilities."""
        windows = (
            window
            for words in sentences
            for window in word_windows(self.vocabulary, words, self.max_length)
        )
        numbers: list[int] = []
        probabilities = array("f")
        while some := list(islice(windows, _WINDOWS_AT_ONCE)):
            for _, inputs in self.batches([x.ids for x in some], [x.positions for x in some]):
                best = self.model.network(inputs).softmax(1).max(1)
                numbers += best.indices.tolist()
                probabilities.extend(best.values.tolist())
        tags, scores = map(self.model.info["labels"].__getitem__, numbers), iter(probabilities)
        return [(list(islice(tags, n)), list(islice(scores, n))) for n in map(len, sentences)]

    def predict(self, queries: Sequence[Query]) -> list[Prediction]:
        split = list(map(self.words, queries))
        sentences = [[intern(text[start:end]) for start, end in spans] for text, spans in split]
        has_entities, predictions = marks_entities(self.model.info["labels"]), []
        tagged = zip(split, sentences, self.tags(sentences), strict=True)
        for (text, spans), words, (tags, scores) in tagged:
            found = []
            for type_, first, last in entities(tags) if has_entities else ():
                start, end = spans[first][0], spans[last][1]
                entity = {"type": type_, "text": text[start:end], "start": start, "end": end}
                found.append(entity | {"score": fmean(scores[first : last + 1])})
            predictions.append({"words": words, "tags": tags, "entities": found})
        return predictions

    def words(self, query: Query) -> tuple[str, Bounds]:
        """The text that offsets refer to, and where its words are."""
        if query.is_split:
            starts = accumulate((len(word) + 1 for word in query.texts), initial=0)
            spans = [(at, at + len(word)) for at, word in zip(starts, query.texts, strict=False)]
            return " ".join(query.texts), spans
        (text,) = query.texts
        if splitting := self.model.settings.get("splitting"):
            return text, Splitting(**splitting).bounds(text)
        return text, word_bounds(text) if self._knows_spans else words_of(self.vocabulary, text)

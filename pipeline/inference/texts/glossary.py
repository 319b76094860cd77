"""A user's terms: where a sentence has them, and whether its translation has their targets."""

import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from heedful.pipeline.inference.texts.protected import IN_A_WORD, Kind, Span, find_spans
from heedful.pipeline.inference.texts.sentences import Sentence
from heedful.pipeline.model import Model
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account, FileLayout
from heedful.preprocessing.readers.files import place
from heedful.preprocessing.readers.languages import languages_in
from heedful.preprocessing.readers.pairs import read_pairs
from heedful.preprocessing.utils.arrays import Array

_TOKEN = re.compile(rf"{IN_A_WORD}+|\S")


class Term(NamedTuple):
    target: str
    sources: list[tuple[int, int]]  # where a text has it
    copies: list[tuple[int, int]]  # and where its translation has the target


class _Terms:
    """They match whole words, and in any case unless they have capitals."""

    def __init__(self, terms: Iterable[str]) -> None:
        self._terms = {_words(term): term for term in terms}
        self._sizes = sorted(set(map(len, self._terms)), reverse=True)

    def find(
        self, text: str, start: int = 0, end: int = sys.maxsize
    ) -> Iterator[tuple[str, int, int]]:
        """Each with its place. Of two that overlap, the first, and then the longer."""
        tokens, words, at = [*_TOKEN.finditer(text, start, end)], _words(text[start:end]), 0
        cases = words, tuple(word.replace("İ", "i").lower() for word in words)
        while at < len(tokens):
            runs = (case[at : at + size] for size in self._sizes for case in cases)
            if run := next((run for run in runs if run in self._terms), ()):
                yield self._terms[run], tokens[at].start(), tokens[at + len(run) - 1].end()
            at += len(run) or 1


class Glossary:
    def __init__(self, targets: dict[str, str]) -> None:
        self._targets, self._sources = targets, _Terms(targets)

    @classmethod
    def read(cls, pattern: str, model: Model | None) -> "Glossary":
        """A table that names its languages is read in the model's direction."""
        account, targets = Account(), dict[str, str]()
        if model and (languages := languages_in(model.info)):
            account.add_layout(FileLayout(file="the model", format="text", languages=languages))
        try:
            rows = list(read_pairs(input=pattern, account=account))
        except InputError as error:  # whose advice is for the input's settings
            cause = re.sub(r"(?<=\.) [A-Z][^.]*=.*", "", str(error))
            raise InputError(f"{cause} Give glossary= UTF-8, headed source,target.") from None
        for source, target, file, line, _ in rows:
            if source and targets.setdefault(source, target) != target:
                raise InputError(
                    f"{place(file, line)}: the term {source!r} has the target "
                    f"{targets[source]!r} already. Keep one of its rows."
                )
        return cls(targets)

    def protected(self, sentence: Sentence) -> Sentence:
        """With spans for the terms that are not to be translated, and for one that stands alone."""
        spans, letters = [], sum(map(str.isalpha, "".join(sentence.parts)))
        for stretch in sentence.stretches:
            for term, start, end in self._sources.find(sentence.text, *stretch):
                source, target = sentence.text[start:end], self._targets[term]
                if not target or sum(map(str.isalpha, source)) == letters:
                    target = (
                        target.capitalize() if target.islower() and source[0].isupper() else target
                    )
                    spans.append(Span(target or source, Kind.WORD, "", start, end))
        return sentence.with_spans(spans)

    def outside_terms(self, spans: list[Span], text: str) -> list[Span]:
        within = {at for _, start, end in self._sources.find(text) for at in range(start, end)}
        return [span for span in spans if within.isdisjoint(range(span.start, span.end))]

    def terms(self, source: str, translation: str) -> list[Term]:
        sources: dict[str, list[tuple[int, int]]] = {}
        for term, start, end in self._sources.find(source):
            sources.setdefault(self._targets[term] or source[start:end], []).append((start, end))
        return [
            Term(target, places, [each[1:] for each in _Terms([target]).find(translation)])
            for target, places in sources.items()
        ]

    def counts(self, sources: Sequence[str], translations: Sequence[str]) -> Array:
        """(N, 2): how many of each source's terms its translation has, and how many there are."""
        counts = np.zeros((len(sources), 2), int)
        for row, (source, translation) in enumerate(zip(sources, translations, strict=True)):
            prose = " ".join(Sentence(source, find_spans(source), "").parts)
            for _, places, copies in self.terms(prose, translation):
                counts[row] += min(len(places), len(copies)), len(places)
        return counts


def _words(text: str) -> tuple[str, ...]:
    words = _TOKEN.findall(text.replace("’", "'"))
    return tuple(unicodedata.normalize("NFC", word) for word in words)

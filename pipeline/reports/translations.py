"""Translations beside their references."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from heedful.pipeline.inference.scoring.translation_scores import Scorer
from heedful.pipeline.inference.search.engine import Alignment
from heedful.pipeline.reports.attention import EXAMPLES, attention_block
from heedful.pipeline.reports.differences import differences
from heedful.pipeline.reports.evaluation import SEEN, Evaluation, Scores, Trivial
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.reporting.blocks import (
    Attention,
    Example,
    ExampleList,
    Link,
    Note,
    Section,
    Table,
    plain,
    spread,
    worst_and_spread,
)
from heedful.preprocessing.tokenization.training import CJK_CHARACTER
from heedful.preprocessing.utils.arrays import Array

FAR_SHORTER = 0.7  # of the references' length; BLEU's brevity penalty is then a third
COPIED_LINES = 2_000  # the most that the trivial model is scored on
_LENGTH_GROUPS = 5
_WORDS_TO_LOOK_AT, _MOST_WORDS_TO_LOOK_AT = 12, 100
_WORST_TO_LOOK_AT = 20


@dataclass(frozen=True, kw_only=True)
class TranslationEvaluation(Evaluation):
    """Its `results` are the outputs and its `records` the sources, which may be unknown."""

    scorer: Scorer
    likelihoods: Array | None = None  # (N, 2) each reference's log probability and tokens
    align: Callable[[int], Alignment] | None = None  # what the model read and wrote for a row
    drawn_by: str = ""  # the command that draws the same for any sentence

    @property
    def baseline(self) -> Sequence[str] | None:
        return None if self.rival is None else self.rival.results

    def against(self, baseline: Sequence[str] | None) -> "TranslationEvaluation":
        if baseline is None:
            return self
        scores = self.scorer.scores(baseline)
        return replace(self, rival=replace(self, results=baseline, scores=scores, likelihoods=None))

    def scores_of(self, rows: Array) -> Scores:
        scores = self.scorer.scores(self.results, rows)
        if self.likelihoods is not None:
            log_probability, tokens = self.likelihoods[rows].sum(0).tolist()
            scores["loss"] = -log_probability / tokens
        return scores

    def trivial(self) -> Trivial | None:
        if not self.records:
            return None
        rows = spread(len(self.records), COPIED_LINES).tolist()
        scores = self.scorer.subset(rows).scores([self.records[row] for row in rows])
        sampled = f" (scored on {len(rows):,} lines)" if len(rows) < len(self.records) else ""
        return Trivial(f"copies the source{sampled}", scores, "bleu")

    def warnings(self) -> Iterator[str]:
        if (ratio := self.scorer.length_ratio(self.results)) < FAR_SHORTER:
            yield (
                f"The output is far shorter than the references, at {ratio:.0%} of their length. "
                "Text may be missing from it."
            )

    def notes(self) -> Iterator[str]:
        yield f"sacreBLEU's signature is {self.scores['signature']}."

    def sections(self) -> Iterator[Section]:
        yield Section("By length", [self._by_length()])
        order, links = self._chrf.argsort(kind="stable"), {}
        attention = None if self.align is None else self._attention(self.align, order)
        if isinstance(attention, Attention):
            places = [look.about.where for look in attention.maps]
            links = {place: Link("its attention", place, "attention") for place in places}
        command = Link("how to draw its attention", "", "attention") if links else None
        listed = map(self._example, worst_and_spread(order))
        linked = (each._replace(link=links.get(each.where, command)) for each in listed)
        chosen = "half are the worst, and half are drawn at random"
        examples = ExampleList.of(linked, len(order), "translations", chosen)
        worst_first = sorted(
            examples.shown, key=lambda e: (e.figures["chrF"], len(e.where), e.where)
        )
        totals = {SEEN: self.scores.get("seen_in_training", 0)}
        yield Section("Translations", [replace(examples, shown=worst_first, totals=totals)])
        if self.baseline is not None:
            yield self._against(self.baseline)
        if attention is not None:
            yield Section("Attention", [attention])

    def outputs(self) -> Iterator[dict[str, str]]:
        for row, output in enumerate(self.results):
            yield ({"source": self.records[row]} if self.records else {}) | {"translation": output}

    @cached_property
    def _chrf(self) -> Array:
        return self.scorer.chrf_of_lines(self.results)

    @cached_property
    def _lengths(self) -> Array:
        return np.array(list(map(_count_words, self.records or self.scorer.references)))

    def _example(self, row: int) -> Example:
        reference, output = differences(self.scorer.references[row], self.results[row])
        fields = {"Source": plain(self.records[row])} if self.records else {}
        figures = {"chrF": float(self._chrf[row]), "words": int(self._lengths[row])}
        fields |= {"Reference": reference, "Output": output}
        return Example(f"Sentence {row + 1:,}", fields, figures, self.if_seen(row))

    def _by_length(self) -> Table:
        lengths, rows = self._lengths, []
        cuts = np.quantile(lengths, np.linspace(0, 1, _LENGTH_GROUPS + 1)[1:], method="lower")
        for below, longest in pairwise([-1, *np.unique(cuts).tolist()]):
            chosen = np.flatnonzero((below < lengths) & (lengths <= longest))
            name = " to ".join(map(str, dict.fromkeys([lengths[chosen].min(), longest])))
            scores = self.scorer.scores(self.results, chosen)
            row = [name, len(chosen), scores["bleu"], scores["chrf"]]
            if self.baseline is not None:
                row.append(self.scorer.scores(self.baseline, chosen)["bleu"])
            rows.append(row)
        side = "Source" if self.records else "Reference"
        columns = [f"{side} words", "Sentences", "BLEU", "chrF"]
        if self.baseline is not None:
            columns.append("Baseline's BLEU")
        return Table(columns, rows)

    def _against(self, baseline: Sequence[str]) -> Section:
        theirs = self.scorer.chrf_of_lines(baseline)
        gains = self._chrf - theirs

        def example(row: int) -> Example:
            where, fields, figures, *_ = self._example(row)
            fields["Baseline"] = differences(self.scorer.references[row], baseline[row])[1]
            figures = {"gain": gains[row], "chrF": figures["chrF"], "baseline": theirs[row]}
            return Example(where, fields, figures)

        order = np.argsort(-abs(gains), kind="stable")[: np.count_nonzero(gains)].tolist()
        kinds = {n: [f"{'better' if gains[n] > 0 else 'worse'} than the baseline"] for n in order}
        what, first = "sentences on which the two differ in chrF", "The largest gaps come first."
        return self.listed(kinds, example, first, what, title="Against the baseline", share=0.2)

    def _attention(self, align: Callable[[int], Alignment], order: Array) -> Attention | Note:
        """Of a good, a middling and a poor translation that are quick to read, and of the worst."""
        assert self.model is not None
        handy = np.argsort(abs(self._lengths - _WORDS_TO_LOOK_AT), kind="stable")[:50].tolist()
        rows = sorted((row for row in handy if self.results[row]), key=lambda row: -self._chrf[row])
        worst = order[self._lengths[order] <= _MOST_WORDS_TO_LOOK_AT][:_WORST_TO_LOOK_AT].tolist()

        def look(row: int) -> tuple[Example, Alignment]:
            about, reference = self._example(row), plain(self.scorer.references[row])
            return about._replace(fields={"Reference": reference}), align(row)

        looks = map(look, dict.fromkeys([*(rows[n] for n in spread(len(rows), EXAMPLES)), *worst]))
        others = f"For any other sentence, put it into a file and run: {self.drawn_by}"
        caption = (
            "Words are as the model read and wrote them. The first three run from a higher chrF to "
            f"a lower one, and the worst follow. {others}"
        )
        try:
            block = attention_block(self.model, looks, ("Output", "Source"), caption)
        except InputError:
            return Note("This model gives no attention weights.")
        return block or Note(f"No translation is short enough to show its attention. {others}")


def _count_words(text: str) -> int:
    """Each Chinese or Japanese character counts as one."""
    return len((text if text.isascii() else CJK_CHARACTER.sub(" x ", text)).split())

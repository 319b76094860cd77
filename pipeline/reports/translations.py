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
from heedful.pipeline.reports.evaluation import Evaluation, Scores, Trivial
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.reporting.blocks import (
    Attention,
    Example,
    ExampleList,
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
_WORDS_TO_LOOK_AT = 12


@dataclass(frozen=True, kw_only=True)
class TranslationEvaluation(Evaluation):
    """Its `results` are the outputs and its `records` the sources, which may be unknown."""

    scorer: Scorer
    likelihoods: Array | None = None  # (N, 2) each reference's log probability and tokens
    align: Callable[[str, str], Alignment] | None = None  # of a source and its output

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
        order = self._chrf.argsort(kind="stable")
        examples = ExampleList.of(
            map(self._example, worst_and_spread(order)),
            total=len(order),
            what="translations",
            chosen="half are the worst, and half are drawn at random",
        )
        worst_first = sorted(
            examples.shown, key=lambda e: (e.figures["chrF"], len(e.where), e.where)
        )
        marks = "Marked are the words that the output lacks, and those that it has instead."
        examples = replace(examples, shown=worst_first, caption=f"{examples.caption} {marks}")
        yield Section("Translations", [examples])
        if self.baseline is not None:
            yield Section("Against the baseline", [self._against(self.baseline)])
        if self.align is not None:
            yield Section("Attention", [self._attention(self.align)])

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
        return Example(f"Sentence {row + 1:,}", fields, figures)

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

    def _against(self, baseline: Sequence[str]) -> ExampleList:
        theirs = self.scorer.chrf_of_lines(baseline)
        gains = self._chrf - theirs

        def example(row: int) -> Example:
            where, fields, figures, _ = self._example(row)
            fields["Baseline"] = differences(self.scorer.references[row], baseline[row])[1]
            figures = {"gain": gains[row], "chrF": figures["chrF"], "baseline": theirs[row]}
            kind = f"{'better' if gains[row] > 0 else 'worse'} than the baseline"
            return Example(where, fields, figures, [kind])

        order = np.argsort(-abs(gains), kind="stable")[: np.count_nonzero(gains)]
        what = "sentences on which the two differ in chrF"
        return ExampleList.of(map(example, order.tolist()), len(order), what, "by most", share=0.2)

    def _attention(self, align: Callable[[str, str], Alignment]) -> Attention | Note:
        """Of a good, a middling and a poor translation, among those that are quick to read."""
        assert self.model is not None
        handy = np.argsort(abs(self._lengths - _WORDS_TO_LOOK_AT), kind="stable")[:50].tolist()
        rows = sorted((row for row in handy if self.results[row]), key=lambda row: -self._chrf[row])
        chosen = [rows[place] for place in spread(len(rows), EXAMPLES)]
        alignments = (align(self.records[row], self.results[row]) for row in chosen)
        caption = "The examples run from a higher chrF to a lower one."
        try:
            block = attention_block(self.model, alignments, ("Output", "Source"), caption)
        except InputError:
            return Note("This model gives no attention weights.")
        return block or Note("No translation is short enough to show its attention.")


def _count_words(text: str) -> int:
    """Each Chinese or Japanese character counts as one."""
    return len((text if text.isascii() else CJK_CHARACTER.sub(" x ", text)).split())

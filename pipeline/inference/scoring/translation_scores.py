"""BLEU and chrF by sacreBLEU, on detokenised output against raw references."""

import logging
import re
from collections.abc import Callable, Sequence
from functools import cache
from itertools import zip_longest
from typing import Any

import numpy as np
from sacrebleu import BLEU, CHRF
from sacrebleu.metrics.base import Metric

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.utils.arrays import Array
from heedful.preprocessing.utils.text import THAI_TO_KHMER

log = logging.getLogger(__name__)

TOKENIZERS = ("13a", "intl", "zh", "ja-mecab", "ko-mecab", "char", "none")  # with no download
_LINES_AT_ONCE = 1_000  # sacreBLEU holds the n-grams of all references, at 30 kB a line
_MECAB = {"ja": re.compile("[\u3040-\u30ff]"), "ko": re.compile("[\uac00-\ud7a3]")}
_HAN = re.compile("[\u3400-\u9fff]")
_UNSPACED = re.compile(f"[{THAI_TO_KHMER}\u3040-\u30ff]")  # Thai to kana
_LETTER = re.compile(r"[^\W\d_]")


class Reference(str):
    """The first of a sentence's references, which the loss and the page take. Scores take all."""

    all: Sequence[str]

    def __new__(cls, texts: Sequence[str]) -> "Reference":
        reference = super().__new__(cls, texts[0])
        reference.all = texts
        return reference


class Scorer:
    def __init__(
        self,
        references: Sequence[str],
        *,
        tokenize: str | None = None,
        lowercase: bool = False,
        terms: Callable[[Sequence[str]], Array] | None = None,
    ) -> None:
        """`terms` gives for each output how many of a glossary's terms it has, and should have."""
        if tokenize is not None and tokenize not in TOKENIZERS:
            raise InputError(f"tokenize={tokenize} is unknown. Choose: {', '.join(TOKENIZERS)}.")
        self.references, self.lowercase = list(references), lowercase
        every = [each.all if isinstance(each, Reference) else [each] for each in references]
        self._streams: list[Any] = list(zip_longest(*every))  # as sacreBLEU takes them
        self._is_even = len(set(map(len, every))) == 1
        self._terms = cache(terms) if terms else None
        self._is_chosen = tokenize is not None
        self.tokenize = tokenize or _tokenizer_for("".join(references))
        try:
            self.bleu = BLEU(tokenize=self.tokenize, lowercase=lowercase, force=True)
        except RuntimeError as error:
            if (language := self.tokenize[:2]) not in _MECAB:
                raise
            raise InputError(
                f"tokenize={tokenize} needs MeCab and its dictionary. Install them with "
                f"`pip install 'heedful[{language}]'`, or `pip install sacrebleu[{language}]`."
            ) from error
        self.chrf = CHRF(lowercase=lowercase)
        self._counted: dict[tuple[str, ...], tuple[Array, Array]] = {}

    def scores(self, outputs: Sequence[str], rows: Array | slice = slice(None)) -> dict[str, Any]:
        """Of all lines, or of those `rows` as a corpus of their own."""
        bleu, chrf = (counts[rows].sum(0).tolist() for counts in self._counts(outputs))
        scores = {
            "bleu": self.bleu._compute_score_from_stats(bleu).score,
            "chrf": self.chrf._compute_score_from_stats(chrf).score,
            "signature": str(self.bleu.get_signature()),
        }
        if self._terms:
            met, wanted = self._terms(tuple(outputs))[rows].sum(0).tolist()
            scores["term_accuracy"] = 100 * met / wanted if wanted else 100.0
        return scores

    def chrf_of_lines(self, outputs: Sequence[str]) -> Array:
        return np.array(list(map(self.chrf._compute_f_score, self._counts(outputs)[1].tolist())))

    def length_ratio(self, outputs: Sequence[str]) -> float:
        """Of the output to the references, in BLEU's tokens."""
        ours, theirs = self._counts(outputs)[0][:, :2].sum(0).tolist()
        return float(ours / theirs) if theirs else 1.0

    def subset(self, rows: Sequence[int]) -> "Scorer":
        references = [self.references[row] for row in rows]
        return Scorer(references, tokenize=self.tokenize, lowercase=self.lowercase)

    def warn_if_tokenised(self, name: str) -> None:
        lines = self.references
        split_off = sum(line.rstrip().endswith((" .", " ,")) for line in lines)
        if self.tokenize != "none" and 2 * split_off >= len(lines):
            log.warning(
                f"The references in {name} look tokenised: {split_off:,} of {len(lines):,} end in "
                "a space and a full stop. Scores compare with others' only on raw text."
            )

    def suggest_mecab(self) -> None:
        """It is no default, because a score must not depend on what is installed."""
        text = "".join(self.references[:_LINES_AT_ONCE])
        for language, script in _MECAB.items():
            if not self._is_chosen and len(script.findall(text)) > 0.2 * len(_LETTER.findall(text)):
                log.info(f"To compare with published scores, add tokenize={language}-mecab.")

    def _counts(self, outputs: Sequence[str]) -> tuple[Array, Array]:
        """Each line's n-gram counts for BLEU and for chrF. Lines are scored by their sum."""
        if (key := tuple(outputs)) not in self._counted:
            self._counted[key] = self._count(self.bleu, key), self._count(self.chrf, key)
        return self._counted[key]

    def _count(self, metric: Metric, outputs: Sequence[str]) -> Array:
        chunks = (slice(at, at + _LINES_AT_ONCE) for at in range(0, len(outputs), _LINES_AT_ONCE))
        counts = [
            metric._extract_corpus_statistics(outputs[c], [each[c] for each in self._streams])
            for c in chunks
        ]
        metric.num_refs = len(self._streams) if self._is_even else -1  # of all, for the signature
        return np.concatenate(counts)


def _tokenizer_for(text: str) -> str:
    """Scripts that put no spaces between words are scored by character."""
    letters = len(_LETTER.findall(text))
    if len(_UNSPACED.findall(text)) > 0.2 * letters:
        return "char"
    return "zh" if len(_HAN.findall(text)) > 0.2 * letters else "13a"

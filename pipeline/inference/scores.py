"""BLEU and chrF by sacreBLEU, on detokenised output against raw references."""

import logging
import re
from collections.abc import Sequence
from typing import Any

from sacrebleu import BLEU, CHRF
from sacrebleu.significance import PairedTest

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.utils.text import THAI_TO_KHMER

log = logging.getLogger(__name__)

TOKENIZERS = ("13a", "intl", "zh", "ja-mecab", "ko-mecab", "char", "none")  # with no download
RESAMPLES = 1_000
RESAMPLED_LINES = 20_000_000  # sacreBLEU holds all resamples at once
_HAN = re.compile("[\u3400-\u9fff]")
_UNSPACED = re.compile(f"[{THAI_TO_KHMER}\u3040-\u30ff]")  # Thai to kana
_LETTER = re.compile(r"[^\W\d_]")


class Scorer:
    def __init__(
        self, references: Sequence[str], *, tokenize: str | None = None, lowercase: bool = False
    ) -> None:
        if tokenize is not None and tokenize not in TOKENIZERS:
            raise InputError(f"tokenize={tokenize} is unknown. Choose: {', '.join(TOKENIZERS)}.")
        self.references = [list(references)]
        self.tokenize = tokenize or _tokenizer_for("".join(references))
        try:
            self.bleu = BLEU(tokenize=self.tokenize, lowercase=lowercase, force=True)
        except RuntimeError as error:  # it names the extra that MeCab needs
            raise InputError(f"tokenize={tokenize}: {' '.join(str(error).split())}") from error
        self.chrf = CHRF(lowercase=lowercase)

    def scores(self, outputs: Sequence[str]) -> dict[str, Any]:
        return {
            "bleu": self.bleu.corpus_score(outputs, self.references).score,
            "chrf": self.chrf.corpus_score(outputs, self.references).score,
            "signature": str(self.bleu.get_signature()),
        }

    def uncertainty(
        self, outputs: Sequence[str], baseline: Sequence[str] | None = None
    ) -> dict[str, Any]:
        """BLEU's 95% bootstrap interval and, against a baseline, the paired bootstrap test."""
        systems = [("ours", outputs)] + ([] if baseline is None else [("baseline", baseline)])
        resamples = max(40, min(RESAMPLES, RESAMPLED_LINES // len(outputs)))
        test = PairedTest(systems, {"BLEU": self.bleu}, self.references, "bs", resamples)
        results: list[Any] = list(test()[1]["BLEU"])
        ours, half = results[0].score, float(results[0].ci)
        figures: dict[str, Any] = {"bleu_interval": [max(0, ours - half), min(100, ours + half)]}
        if baseline is not None:
            other = results[1]
            figures["baseline_bleu"] = other.score
            # sacreBLEU calls a difference of exactly 0 significant.
            figures["p_value"] = 1.0 if other.score == ours else float(other.p_value)
        return figures

    def warn_if_tokenised(self, name: str) -> None:
        lines = self.references[0]
        split_off = sum(line.rstrip().endswith((" .", " ,")) for line in lines)
        if self.tokenize != "none" and 2 * split_off >= len(lines):
            log.warning(
                f"The references in {name} look tokenised: {split_off:,} of {len(lines):,} end in "
                "a space and a full stop. Scores compare with others' only on raw text."
            )


def _tokenizer_for(text: str) -> str:
    """Scripts that put no spaces between words are scored by character."""
    letters = len(_LETTER.findall(text))
    if len(_UNSPACED.findall(text)) > 0.2 * letters:
        return "char"
    return "zh" if len(_HAN.findall(text)) > 0.2 * letters else "13a"

"""Whether a model is of any use: its scores beside those that it has to beat."""

from dataclasses import dataclass

from heedful.pipeline.reports.blocks import rounded, spelled
from heedful.pipeline.reports.evaluation import Evaluation, Scores, Trivial

_NO_SCORES = ("threshold", "p_value", "baseline_")
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Verdict:
    summary: str  # empty where a warning says it
    warnings: list[str]
    trivial: Trivial | None
    rivals: dict[str, Scores]

    @classmethod
    def of(cls, evaluation: Evaluation) -> "Verdict":
        trivial, warnings = evaluation.trivial(), list(evaluation.warnings())
        if trivial is None:
            return cls("", warnings, None, evaluation.rivals())
        key = trivial.judged_by
        ours, theirs = evaluation.scores[key], trivial.scores[key]
        comparison = (
            f"better than a trivial model that {trivial.does}: {spelled(key)} "
            f"{rounded(key, ours)} against {rounded(key, theirs)}."
        )
        rivals = evaluation.rivals() | {"trivial": trivial.scores}
        if is_better(key, ours, theirs):
            return cls(f"It is {comparison}", warnings, trivial, rivals)
        return cls("", [f"The model is no {comparison}", *warnings], trivial, rivals)


def is_better(key: str, ours: float, theirs: float) -> bool:
    return (theirs - ours if key.endswith("loss") else ours - theirs) > _ROUNDING * abs(theirs)


def figures(scores: Scores) -> dict[str, float]:
    """Those that measure the model, without the names, counts and settings among them."""
    return {
        key: value
        for key, value in scores.items()
        if isinstance(value, float) and not key.startswith(_NO_SCORES)
    }

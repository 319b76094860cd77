"""Whether a model is of any use: its scores beside those that it has to beat."""

from dataclasses import dataclass

from heedful.pipeline.reports.evaluation import Evaluation, Scores, Trivial
from heedful.pipeline.reports.score_names import is_loss, rounded, spelled
from heedful.preprocessing.reporting.blocks import Callout, Note, Section, Tile, Tiles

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

    def section(self, evaluation: Evaluation | None) -> Section:
        blocks: list[object] = [Callout(warning, "warning") for warning in self.warnings]
        if self.summary:
            blocks.append(Callout(self.summary, "good" if evaluation else "neutral"))
        if evaluation is not None:
            blocks.append(Tiles([self._tile(*each) for each in figures(evaluation.scores).items()]))
            blocks.append(Note(" ".join(evaluation.notes())))
        return Section("Verdict", blocks, headed=False)

    def _tile(self, key: str, value: float) -> Tile:
        theirs = {name: scores.get(key) for name, scores in self.rivals.items()}
        rivals = {name: rounded(key, each) for name, each in theirs.items() if each is not None}
        return Tile(spelled(key, first=True), rounded(key, value), rivals)


def is_better(key: str, ours: float, theirs: float) -> bool:
    return (theirs - ours if is_loss(key) else ours - theirs) > _ROUNDING * abs(theirs)


def figures(scores: Scores) -> dict[str, float]:
    """Those that measure the model, without the names, counts and settings among them."""
    return {
        key: value
        for key, value in scores.items()
        if isinstance(value, float) and not key.startswith(_NO_SCORES)
    }

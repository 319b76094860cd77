"""Whether a model is of any use: its scores beside those that it has to beat."""

from dataclasses import dataclass

from heedful.pipeline.reports.evaluation import Evaluation, Scores, Trivial, figures
from heedful.pipeline.reports.score_names import is_loss, rounded, spelled
from heedful.pipeline.reports.uncertainty import against_baseline
from heedful.preprocessing.reporting.blocks import Callout, Note, Section, Tile, Tiles

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Verdict:
    summary: str  # empty where a warning says it
    warnings: list[str]
    trivial: Trivial | None
    rivals: dict[str, Scores]

    @classmethod
    def of(cls, evaluation: Evaluation) -> "Verdict":
        trivial, warnings = evaluation.trivial(), warnings_of(evaluation)
        rivals = {"baseline": evaluation.rival.scores} if evaluation.rival else {}
        if trivial is None:
            return cls("", warnings, None, rivals)
        key = trivial.judged_by
        ours, theirs = evaluation.scores[key], trivial.scores[key]
        comparison = (
            f"better than a trivial model that {trivial.does}: {spelled(key)} "
            f"{rounded(key, ours)} against {rounded(key, theirs)}."
        )
        rivals |= {"trivial": trivial.scores}
        if is_better(key, ours, theirs):
            return cls(f"It is {comparison}", warnings, trivial, rivals)
        return cls("", [f"The model is no {comparison}", *warnings], trivial, rivals)

    def section(self, evaluation: Evaluation | None) -> Section:
        blocks: list[object] = [Callout(warning, "warning") for warning in self.warnings]
        if self.summary:
            blocks.append(Callout(self.summary, "good" if evaluation else "neutral"))
        if evaluation is not None:
            scores = evaluation.scores
            if paired := against_baseline(scores):
                blocks.append(Callout(paired, "neutral"))
            blocks.append(Tiles([self._tile(key, scores) for key in figures(scores)]))
            blocks.append(Note(" ".join(evaluation.notes())))
        return Section("Verdict", blocks, headed=False)

    def _tile(self, key: str, ours: Scores) -> Tile:
        theirs = {name: scores.get(key) for name, scores in self.rivals.items()}
        rivals = {name: rounded(key, each) for name, each in theirs.items() if each is not None}
        if interval := ours.get("intervals", {}).get(key):
            rivals["95% interval"] = " to ".join(rounded(key, end) for end in interval)
        return Tile(spelled(key, first=True), rounded(key, ours[key]), rivals)


def warnings_of(evaluation: Evaluation) -> list[str]:
    warnings, scores = list(evaluation.warnings()), evaluation.scores
    if seen := scores.get("seen_in_training"):
        key, total = evaluation.main_score, len(evaluation.results)
        warning = f"The model was trained on {seen:,} of the {total:,} records."
        if (unseen := scores.get("unseen", {}).get(key)) is not None:
            warning += f" On the others, its {spelled(key)} is {rounded(key, unseen)}."
        warnings.insert(0, warning)
    return warnings


def is_better(key: str, ours: float, theirs: float) -> bool:
    return (theirs - ours if is_loss(key) else ours - theirs) > _ROUNDING * abs(theirs)

"""Whether a model is of any use: its scores beside those that it has to beat."""

from dataclasses import dataclass

from heedful.pipeline.reports.evaluation import Evaluation, Scores, Trivial, figures
from heedful.pipeline.reports.score_names import is_loss, rounded, spelled
from heedful.pipeline.reports.uncertainty import against_baseline
from heedful.preprocessing.reporting.blocks import Callout, Note, Section, Tile, Tiles

_ROUNDING = 1e-9
# Shares of the way from the trivial model's score to a perfect one.
BARELY, OF_USE = 0.05, 0.2


@dataclass(frozen=True)
class Verdict:
    summary: str  # empty where a warning says it
    warnings: list[str]
    trivial: Trivial | None
    rivals: dict[str, Scores]
    is_clear: bool = False  # the trivial model is beaten beyond the interval, and by enough
    remarks: tuple[str, ...] = ()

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
        if not is_better(key, ours, theirs):
            return cls("", [f"The model is no {comparison}", *warnings], trivial, rivals)
        way = (theirs - ours) / (theirs if is_loss(key) else theirs - 100)
        interval, doubt = evaluation.scores["intervals"][key], ""
        if not all(is_better(key, end, theirs) for end in interval):
            doubt = " That may be chance."
        elif way < OF_USE:
            doubt = f" That is only {100 * way:.2g}% of the way from there to a perfect score."
        summary = f"It is {'barely ' if way < BARELY else ''}{comparison}{doubt}"
        return cls(summary, warnings, trivial, rivals, is_clear=not doubt)

    def section(self, evaluation: Evaluation | None) -> Section:
        blocks: list[object] = [Callout(warning, "warning") for warning in self.warnings]
        scores, is_good = evaluation.scores if evaluation else {}, self.is_clear and not blocks
        if key := scores.get("compared_by"):
            is_good &= not is_better(key, scores[f"baseline_{key}"], scores[key])
            loses = scores["better"] == "baseline"
            blocks.append(Callout(against_baseline(scores), "warning" if loses else "neutral"))
        if self.summary:
            blocks.append(Callout(self.summary, "good" if is_good else "neutral"))
        blocks += [Callout(remark, "neutral") for remark in self.remarks]
        if evaluation is not None:
            blocks.append(Tiles([self._tile(key, scores) for key in figures(scores)]))
            blocks.append(Note(" ".join(evaluation.notes())))
        return Section("Verdict", blocks, headed=False)

    def _tile(self, key: str, ours: Scores) -> Tile:
        below = {}
        if interval := ours.get("intervals", {}).get(key):
            below["95% interval"] = " to ".join(rounded(key, end) for end in interval)
        for name, scores in ({"on unseen": ours.get("unseen", {})} | self.rivals).items():
            if scores.get(key) is not None:
                below[name] = rounded(key, scores[key])
        return Tile(spelled(key, first=True), rounded(key, ours[key]), below)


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

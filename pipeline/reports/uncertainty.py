"""What `evaluate` adds to the scores: their intervals, and the paired test against a baseline."""

from dataclasses import replace

import numpy as np

from heedful.pipeline.inference.scoring import bootstrap
from heedful.pipeline.reports.evaluation import Evaluation, Scores, figures, means
from heedful.pipeline.reports.score_names import is_loss, rounded, spelled
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.utils.arrays import Array

SIGNIFICANT = 0.05


def with_uncertainty(evaluation: Evaluation, seen: Array | None = None) -> Evaluation:
    """`seen` says of each record whether the model was trained on it."""
    scores = evaluation.scores | _uncertain(evaluation, np.arange(len(evaluation.results)))
    if "bleu" in scores:
        scores["bleu_interval"] = scores["intervals"]["bleu"]
    if seen is not None:
        scores["seen_in_training"] = int(seen.sum())
        if seen.any() and not seen.all():
            scores["unseen"] = _uncertain(evaluation, np.flatnonzero(~seen))
    return replace(evaluation, scores=scores, seen=seen)


def against_baseline(scores: Scores) -> str:
    """The paired test in words, if there was one."""
    if not (key := scores.get("compared_by")):
        return ""
    finding = {
        "model": "The model is better than the baseline",
        "baseline": "The baseline is better than the model",
        "neither": "The difference from the baseline may be chance",
    }[scores["better"]]
    ours, theirs = rounded(key, scores[key]), rounded(key, scores[f"baseline_{key}"])
    return (
        f"{finding}: {spelled(key)} {ours}, and the baseline's {theirs} "
        f"(p = {scores['p_value']:.3f})."
    )


def _uncertain(evaluation: Evaluation, rows: Array) -> Scores:
    scores, draws = _drawn(evaluation, rows)
    test: Scores = {}
    if evaluation.rival is not None:
        key = evaluation.main_score
        if key not in evaluation.rival.scores or not evaluation.pairs_with(evaluation.rival):
            raise InputError(
                f"baseline= is scored on {evaluation.name} in another way than the model, as with "
                "other kinds of labels or another vocabulary, so the two cannot be compared."
            )
        theirs, their_draws = _drawn(evaluation.rival, rows)
        gain = scores[key] - theirs[key]
        differing = evaluation.differing(evaluation.rival, rows)
        p = bootstrap.p_value(gain, draws[key] - their_draws[key], differing)
        ahead = "model" if (gain < 0 if is_loss(key) else gain > 0) else "baseline"
        test = {"compared_by": key, "p_value": p, "better": ahead if p < SIGNIFICANT else "neither"}
        for name in theirs:
            scores[f"baseline_{name}"], draws[f"baseline_{name}"] = theirs[name], their_draws[name]
    intervals = {
        name: _interval(name, score, draws[name], _records_behind(name, evaluation, rows))
        for name, score in scores.items()
    }
    return scores | test | {"intervals": intervals}


def _drawn(evaluation: Evaluation, rows: Array) -> tuple[dict[str, float], dict[str, Array]]:
    """The scores of those records, and of their resamples."""

    def scores_of(rows: Array) -> Scores:
        return evaluation.scores_of(rows) | means(evaluation.by_record, rows)

    scores = figures(evaluation.scores if len(rows) == len(evaluation.results) else scores_of(rows))
    return scores, bootstrap.resampled(scores_of, rows, scores)


def _records_behind(name: str, evaluation: Evaluation, rows: Array) -> int | Array:
    """The F1 of a class rests on its own records."""
    name, scores = name.removeprefix("baseline_"), evaluation.scores
    classes = scores.get("per_class", {})
    if name == "f1" and "positive" in scores:
        classes = {name: classes[scores["positive"]]}
    elif name not in ("macro_f1", "matthews") and not (name == "f1" and "matthews" in scores):
        return len(rows)
    supports = np.array([each["support"] for each in classes.values() if each["support"]] or [1])
    return np.asarray(supports * len(rows) / len(evaluation.results))


def _interval(name: str, score: float, draws: Array, records: int | Array) -> list[float]:
    if not is_loss(name):
        return bootstrap.percent_interval(score, draws, records)
    low, high = bootstrap.interval(score, draws)
    return [max(low, 0.0), high]

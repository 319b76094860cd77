import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sacrebleu import BLEU
from sacrebleu.significance import PairedTest
from scipy import stats
from sklearn import metrics as sklearn

from heedful.pipeline.commands.hydra.presets import task_class
from heedful.pipeline.inference.scoring import bootstrap
from heedful.pipeline.inference.scoring.label_scores import (
    class_scores,
    multilabel_scores,
    scores_by_class,
)
from heedful.pipeline.inference.scoring.translation_scores import Scorer
from heedful.pipeline.interchange.folder import load_model
from heedful.pipeline.reports.classes import (
    ClassEvaluation,
    Classified,
    LabelProbabilities,
    MultiLabelEvaluation,
)
from heedful.pipeline.reports.evaluation import Evaluation, figures
from heedful.pipeline.reports.translations import TranslationEvaluation
from heedful.pipeline.reports.uncertainty import against_baseline, with_uncertainty
from heedful.preprocessing.storage.prepared import PreparedFolder

PERCENT = st.floats(0, 100, allow_subnormal=False)


def means(values, name="accuracy", rival=None):
    def metrics(results):
        return {name: sum(results) / len(results)}

    results = list(map(float, values))
    return Evaluation(
        name="", scores=metrics(results), results=results, metrics=metrics, rival=rival
    )


@pytest.mark.parametrize(("right", "count"), [(150, 200), (20, 20), (0, 6)])
def test_an_interval_of_accuracy_is_the_binomials(right, count):
    scores = with_uncertainty(means(100 * (np.arange(count) < right))).scores
    exact = np.array(stats.binomtest(right, count).proportion_ci())
    assert scores["intervals"]["accuracy"] == pytest.approx(100 * exact, abs=1)


def test_an_interval_of_a_loss_is_scipys():
    losses = np.random.default_rng(0).exponential(200, 300)
    theirs = stats.bootstrap([losses], np.mean, method="percentile", random_state=1)
    ours = with_uncertainty(means(losses, "loss")).scores["intervals"]["loss"]
    assert ours == pytest.approx(list(theirs.confidence_interval), rel=0.02)


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(PERCENT, st.lists(PERCENT | st.just(np.nan), min_size=1, max_size=9))
def test_an_interval_holds_its_score_and_stays_in_range(score, draws):
    low, high = bootstrap.percent_interval(score, np.array(draws), records=5)
    assert -1e-6 <= low <= score <= high <= 100


@pytest.mark.parametrize(("wins", "losses"), [(40, 20), (20, 40), (30, 24), (0, 0)])
def test_the_paired_test_agrees_with_mcnemars(wins, losses):
    ours = np.repeat([100, 0, 100, 0], [wins, losses, 100, 60])
    theirs = np.repeat([0, 100, 100, 0], [wins, losses, 100, 60])
    scores = with_uncertainty(means(ours, rival=means(theirs))).scores
    mcnemar = stats.chisquare([wins, losses]).pvalue if wins else 1
    assert scores["p_value"] == pytest.approx(mcnemar, rel=0.1, abs=0.01)
    better = "neither" if mcnemar > 0.05 else "model" if wins > losses else "baseline"
    assert (scores["better"], scores["baseline_accuracy"]) == (better, theirs.mean())


def classified(labels, predicted, rival=None):
    scores = class_scores(labels, predicted, 2, 1) | {"positive": "b"}
    scores |= {"per_class": scores_by_class(labels, predicted, ["a", "b"])["per_class"]}
    results = [Classified(*each, 1.0, 0.5) for each in zip(labels, predicted, strict=True)]
    return ClassEvaluation(name="", scores=scores, results=results, rival=rival)


def test_only_the_records_on_which_two_classifiers_differ_can_part_them():
    labels = np.arange(14) % 2
    rival = classified(labels, labels ^ (np.arange(14) < 4))
    scores = with_uncertainty(classified(labels, labels, rival)).scores
    assert (scores["p_value"], scores["better"]) == (stats.binomtest(4, 4).pvalue, "neither")


def test_a_class_that_is_never_found_has_the_interval_of_its_own_records():
    labels = (np.arange(600) < 3).astype(int)
    intervals = with_uncertainty(classified(labels, 0 * labels)).scores["intervals"]
    assert intervals["f1"] == pytest.approx(100 * np.array(stats.binomtest(0, 3).proportion_ci()))


def test_the_lower_loss_is_the_better_and_three_records_prove_nothing():
    def compared(times):
        rival = means([2, 3, 4] * times, "loss")
        return with_uncertainty(means([1, 2, 2] * times, "loss", rival)).scores

    assert against_baseline(compared(4)).startswith("The model is better than the baseline: loss")
    assert (compared(1)["better"], compared(1)["p_value"]) == ("neither", 0.25)


def test_bleus_interval_is_sacrebleus_and_a_clear_gain_is_significant():
    references = [f"the number of this line is {n}" for n in range(40)]
    outputs = [f"the {'count' if n % 3 else 'number'} of this line is {n}" for n in range(40)]
    scorer = Scorer(references)
    ours = TranslationEvaluation(
        name="", scores=scorer.scores(outputs), results=outputs, scorer=scorer
    )
    scores = with_uncertainty(ours.against(references)).scores
    theirs = PairedTest([("ours", outputs)], {"BLEU": BLEU()}, [references], "bs", 1_000)
    low, high = scores["bleu_interval"]
    assert (high - low) / 2 == pytest.approx(theirs()[1]["BLEU"][0].ci, rel=0.1)
    assert scores["p_value"] < 0.01 and scores["better"] == "baseline"
    assert scores["baseline_bleu"] == pytest.approx(100)


def test_several_labels_are_resampled_as_scikit_learn_scores_them():
    random = np.random.default_rng(0)
    labels, probabilities = random.random((30, 7)) < 0.15, random.random((30, 7)) ** 4
    scores = multilabel_scores(labels, probabilities >= 0.5, "abcdefg") | {"threshold": 0.5}
    results = list(map(LabelProbabilities, labels, probabilities, range(30)))
    rows = random.integers(30, size=6)
    sides = labels[rows], probabilities[rows] >= 0.5
    f1 = {
        f"{kind}_f1": 100 * sklearn.f1_score(*sides, average=kind, zero_division=0)
        for kind in ("micro", "macro")
    }
    found = MultiLabelEvaluation(name="", scores=scores, results=results).scores_of(rows)
    accuracy = 100 * sklearn.accuracy_score(*sides)
    assert found == pytest.approx(f1 | {"accuracy": accuracy, "loss": rows.mean()})


@pytest.mark.parametrize("name", ["classification", "regression", "squad", "tagging", "bert"])
def test_each_task_resamples_as_it_scores_and_takes_a_baseline(
    heedful, tuned, task_data, trained, instance_data, name
):
    run, data = (trained(name), instance_data) if name == "bert" else (tuned(name), task_data(name))
    model = load_model(run)
    for weight in model.network.parameters():  # so that it makes mistakes
        weight.data *= 0.5
    task = task_class("task", model.task)(model)
    done, rows = task.evaluate(PreparedFolder.open(data), {}), np.array([0, 3, 3, 5])
    wanted = figures(task.metrics([done.results[row] for row in rows]))
    assert figures(done.scores_of(rows)) == pytest.approx(wanted)

    scores = json.loads(heedful("evaluate", f"checkpoint={run}", f"data={data}", f"baseline={run}"))
    assert (scores["p_value"], scores["better"]) == (1, "neither")
    for key in wanted:
        low, high = scores["intervals"][key]
        assert low <= scores[key] == scores[f"baseline_{key}"] <= high


def test_a_baseline_of_another_kind_is_refused(heedful, tuned, task_texts):
    model = "evaluate", f"checkpoint={tuned('classification')}"
    command = *model, f"input={task_texts}/classification.valid"
    assert "one for classification" in heedful.refuses(*command, f"baseline={tuned('tagging')}")
    assert "reads pairs" in heedful.refuses(*command, f"baseline={tuned('regression')}")


def test_the_rows_that_were_not_trained_on_are_scored_apart():
    values = np.array([100] * 10 + [100, 0] * 10)
    scores = with_uncertainty(means(values), np.arange(30) < 10).scores
    alone = with_uncertainty(means(values[10:])).scores
    assert (scores["seen_in_training"], scores["unseen"]) == (10, alone)


def test_a_translator_has_seen_its_mix_but_for_what_was_left_out(heedful, trained, texts, tmp_path):
    old, held, new = (
        [(texts / f"{split}.{side}").read_text().splitlines()[:count] for side in ("en", "de")]
        for split, count in [("train", 3), ("valid", 2), ("test", 4)]
    )

    def files(name, *parts):
        for side, setting in enumerate(["source", "target"]):
            lines = [line for part in parts for line in part[side]]
            (file := tmp_path / f"{name}.{setting}.txt").write_text("\n".join(lines) + "\n")
            yield f"{setting}={file}"

    start, data, run = trained("gru"), tmp_path / "data", tmp_path / "run"
    settings = f"vocabulary={start}", "valid_size=0", f"out={data}"
    heedful("prepare", "task=translation", *files("new", new, held), *settings)
    heedful("train", f"data={data}", f"out={run}", f"init={start}", "trainer.max_steps=1")
    scores = heedful("evaluate", f"checkpoint={run}", *files("all", old, held, new), "beam=1")
    assert json.loads(scores)["seen_in_training"] == 3 + 4

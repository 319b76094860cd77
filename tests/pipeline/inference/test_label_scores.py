from random import Random

import numpy as np
import pytest
from scipy.stats import pearsonr, spearmanr
from seqeval import metrics as seqeval
from sklearn import metrics as sklearn
from torchmetrics.functional.text import squad

from heedful.pipeline.inference.scoring.answer_scores import answer_scores
from heedful.pipeline.inference.scoring.label_scores import (
    TagResult,
    class_scores,
    correlations,
    tag_scores,
)
from heedful.preprocessing.cleaning.labels import entities


@pytest.mark.filterwarnings("ignore:A single label")
@pytest.mark.parametrize("classes", [2, 3, 9])
def test_class_scores_are_those_of_scikit_learn(classes):
    random = np.random.default_rng(classes)
    for size in (1, 2, 3, 5, 8, 200):
        labels, predicted = random.integers(classes, size=(2, size))
        positive = int(random.integers(classes))
        kind = {"pos_label": positive} if classes == 2 else {"average": "macro"}
        assert class_scores(labels, predicted, classes, positive) == pytest.approx(
            {
                "accuracy": 100 * sklearn.accuracy_score(labels, predicted),
                "f1": 100 * sklearn.f1_score(labels, predicted, zero_division=0, **kind),
                "matthews": 100 * sklearn.matthews_corrcoef(labels, predicted),
                "macro_f1": 100 * sklearn.f1_score(labels, predicted, average="macro"),
            }
        )


def test_correlations_are_those_of_scipy_with_ties_and_0_for_a_constant():
    labels, noise = np.random.default_rng(0).integers(6, size=(2, 50))
    predicted = (labels + noise) ** 2 / 3
    assert correlations(labels, predicted) == pytest.approx(
        {
            "pearson": 100 * pearsonr(labels, predicted).statistic,
            "spearman": 100 * spearmanr(labels, predicted).statistic,
        }
    )
    assert correlations(labels, np.full(50, 0.1)) == {"pearson": 0, "spearman": 0}


@pytest.mark.parametrize("roles", ["I", "BI", "BIES"])
def test_entity_scores_are_those_of_seqeval_for_any_order_of_tags(roles):
    random = Random(roles)
    tags = ["O", *(f"{role}-{kind}" for role in roles for kind in ("LOC", "creative-work"))]
    for _ in range(30):
        wanted = [random.choices(tags, k=random.randint(1, 9)) for _ in range(4)]
        given = [[random.choice([tag, tag, random.choice(tags)]) for tag in s] for s in wanted]
        expected = {"accuracy": 100 * seqeval.accuracy_score(wanted, given)}
        for name in ("precision", "recall", "f1"):
            expected[name] = 100 * getattr(seqeval, f"{name}_score")(wanted, given, zero_division=0)
        results = [TagResult.of(*each, by_entity=True) for each in zip(wanted, given, strict=True)]
        scores = tag_scores(results, by_entity=True)
        assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_bilou_marks_the_entities_that_bioes_does():
    assert entities(["B-X", "L-X", "U-X", "I-X"]) == entities(["B-X", "E-X", "S-X", "I-X"])


def test_answer_scores_are_those_of_torchmetrics():
    random = Random(0)
    words = [
        "The",
        "a",
        "an",
        "Anna",
        "U.S.",
        "us",
        "$40",
        "40",
        "it's",
        "the-end",
        "–",
        "元朝",
        "元",
    ]

    def text():
        return "  ".join([*random.choices(words, k=random.randint(0, 3)), random.choice(words[3:])])

    for _ in range(300):
        answer, references = text(), [text(), text()]
        target = {"id": "1", "answers": {"text": references}}
        scores = squad({"id": "1", "prediction_text": answer}, target)
        expected = [scores[name].item() / 100 for name in ("exact_match", "f1")]
        assert answer_scores(answer, references, "It was named 元朝 then.") == pytest.approx(
            expected
        )


def test_chinese_answers_are_scored_by_character():
    context = "北京大学创办于1898年，是一所大学。"
    assert answer_scores("北京", ["北京大学"], context) == pytest.approx((0, 2 * 2 / 6))
    assert answer_scores("1898年，", ["1898年"], context) == (1, 1)

"""The benchmarks of BERT and its relatives. Folders stand in for the models on the Hub."""

import shutil
from pathlib import Path

import pytest

# The official script is not ours to hold. This has the two functions that the benchmark calls.
SQUAD_2_SCRIPT = """
def get_raw_scores(articles, given):
    asked = [qa for part in articles for each in part["paragraphs"] for qa in each["qas"]]
    answers = {qa["id"]: [each["text"] for each in qa["answers"]] or [""] for qa in asked}
    return [{id_: given[id_] in texts for id_, texts in answers.items()}]

def make_eval_dict(exact):
    return {"exact": 100 * sum(exact.values()) / len(exact), "total": len(exact)}
"""


@pytest.fixture
def on_hub(their_bert, module):
    def saved(name, kind, **settings):
        folder = their_bert(kind, max_position_embeddings=512, **settings)[1]
        return shutil.copytree(folder, name)

    return saved


@pytest.mark.parametrize(
    ("name", "scores"),
    [
        ("mrpc", {"accuracy", "f1"}),
        ("stsb", {"pearson", "spearman"}),
        ("squad", {"exact_match", "f1"}),
        ("wnut17", {"f1"}),
    ],
)
def test_both_sides_fine_tune_and_are_scored_alike(module, printed, data, on_hub, name, scores):
    options = "--model", on_hub("bert", "BertModel"), "--epochs", 1, "--peer-fp32"
    ours, theirs = printed(module("bert_finetuning").main, data, name, *options)
    assert [ours["side"], theirs["side"]] == ["heedful", "transformers"]
    assert ours.keys() >= theirs.keys() == {"set", "side", "seed", "seconds"} | scores


def test_the_other_sets_and_sides_are_fine_tuned(module, printed, data, on_hub):
    main = module("bert_finetuning").main
    options = "--model", on_hub("bert", "BertModel"), "--epochs", 1
    (several,) = printed(main, data, "goemotions", *options, "--sides", "heedful")
    assert several.keys() >= {"micro_f1", "macro_f1", "seconds"}
    (untrained,) = printed(main, data, "sst2", *options, "--sides", "untrained", "--shrink")
    assert untrained.keys() >= {"accuracy", "seconds"}


def test_the_defaults_are_tried_on_tickets_a_rare_class_and_a_split(module, printed, data, on_hub):
    main = module("encoder_defaults", TICKETS=(9, 9)).main
    options = "--model", on_hub("bert", "BertModel"), "--set", "trainer.max_steps=1"
    tickets, rare, split = printed(main, data, "tickets_40", "rare", "own_split", *options)
    assert tickets.keys() >= {"macro_f1", "seconds"} and tickets["seen_in_training"] == 0
    assert rare["rate"] == 20 and 0 < rare["mean_probability"] < 100
    assert split["long"] > split["contained"] == 0


def test_parity_finds_no_difference_from_transformers(module, printed, data, on_hub):
    parity = module("bert_parity", COMPARED_INSTANCES=2)
    on_hub(parity.BERT, "BertForPreTraining")
    on_hub(parity.TAGGER, "BertForTokenClassification", id2label={0: "O", 1: "I-PER"})
    parts = "ids", "logits", "instances", "tags"
    ids, logits, instances, tags = printed(parity.main, data, *parts, "--records", 4)
    assert ids["tokens"] > ids["lines"] > ids["different_lines"] == 0
    gaps = [gap for name, gap in logits.items() if name.endswith(("_mlm", "_nsp"))]
    assert len(gaps) == 6 and max(gaps) < 1e-4
    assert instances["instances"] == 4 and instances.keys() >= {"mlm_accuracy", "nsp_accuracy"}
    assert (tags["sentences"], tags["different_sentences"]) == (4, 0)
    assert tags["f1"] == pytest.approx(tags["seqeval_f1_of_theirs"])


def test_published_encoders_equal_those_of_transformers(module, printed, data, on_hub):
    published = module("published_encoders", LAYER_LENGTHS=(16, 32))
    models = "--models", on_hub("bert", "BertForMaskedLM")
    labels = {0: "NEGATIVE", 1: "POSITIVE"}
    on_hub(published.SST2, "BertForSequenceClassification", id2label=labels)
    parts = "ids", "states", "sst2", "local"
    ids, states, sst2, *local = printed(published.main, data, *parts, *models)
    assert (ids["inputs"], ids["different"]) == (22, 0)
    assert max(states[key] for key in ("pairs", "text", "their_two_kernels")) < 1e-4
    assert (sst2["records"], sst2["different"]) == (8, 0)
    assert sst2["accuracy"] == pytest.approx(sst2["their_accuracy"])
    assert [list(each) for each in local] == [["part", "length", "local", "global"]] * 2


def test_published_answerers_are_scored_by_both_sides(module, printed, data, on_hub):
    published = module("published_encoders")
    shutil.copytree(on_hub(published.SQUAD, "BertForQuestionAnswering"), published.SQUAD_2)
    Path("official.py").write_text(SQUAD_2_SCRIPT)
    parts = "squad", "squad2", "abstaining"
    options = "--script", "official.py", "--peer-every", 2, "--set", "trainer.max_steps=1"
    ours, theirs, second, abstaining = printed(published.main, data, *parts, *options)
    assert [each["questions"] for each in (ours, theirs, abstaining)] == [12, 6, 12]
    for scores in ours["ours"], theirs["theirs"], second["ours"], abstaining["ours"]:
        assert scores.keys() >= {"exact_match", "f1"}
    assert second["official"]["total"] == 24 and abstaining["always_abstaining"] == 50

import json

import pytest
import sacrebleu

from heedful.pipeline.inference.scoring.translation_scores import Scorer
from heedful.preprocessing.errors import InputError


def test_scores_equal_sacrebleus_on_the_written_file(heedful, trained, texts, tmp_path):
    sources, references = (
        (texts / f"test.{side}").read_text(encoding="utf-8").splitlines() for side in ("en", "de")
    )
    sources += ["", "dog " * 400, "My cat."]
    references += ["Leer.", "Hund " * 400, "Zoë 🦉 Katze."]
    for name, lines in ("source", sources), ("target", references):
        (tmp_path / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    model = f"checkpoint={trained('transformer')}"
    outputs = heedful("translate", model, f"input={tmp_path}/source").split("\n")[:-1]
    files = f"source={tmp_path}/source", f"target={tmp_path}/target"
    scores, bleu = json.loads(heedful("evaluate", model, *files)), sacrebleu.BLEU()
    assert scores["bleu"] == bleu.corpus_score(outputs, [references]).score > 0
    assert scores["chrf"] == sacrebleu.corpus_chrf(outputs, [references]).score
    assert scores["signature"] == str(bleu.get_signature())
    assert scores["bleu_interval"][0] < scores["bleu"] < scores["bleu_interval"][1]


def test_the_validation_split_scores_as_metrics_json_says(heedful, trained, pair_data):
    scores = json.loads(heedful("evaluate", f"checkpoint={trained('gru')}", f"data={pair_data}"))
    stored = json.loads((trained("gru") / "metrics.json").read_text())
    assert all(scores[key] == stored[key] for key in ("bleu", "chrf", "signature", "loss"))


def test_a_baseline_gets_its_own_score_and_a_paired_test(heedful, trained, texts):
    def scores(model, *more):
        files = f"source={texts}/test.en", f"target={texts}/test.de"
        return json.loads(heedful("evaluate", f"checkpoint={trained(model)}", *files, *more))

    baseline = f"baseline={trained('gru')}"
    assert scores("transformer", baseline)["baseline_bleu"] == scores("gru")["bleu"]
    assert scores("gru", baseline)["p_value"] == 1


def test_mecab_may_be_chosen_and_names_its_extra(monkeypatch):
    monkeypatch.setattr("sacrebleu.tokenizers.tokenizer_ko_mecab.MeCab", None)
    with pytest.raises(InputError, match=r"pip install sacrebleu\[ko\]"):
        Scorer(["한국어"], tokenize="ko-mecab")


@pytest.mark.parametrize(
    ("text", "tokenizer"),
    [("It's 5 o'clock, Zoë.", "13a"), ("我们试试看！", "zh"), ("これはペンです。", "char")],
)
def test_the_reference_itself_scores_100_with_the_tokeniser_of_its_script(text, tokenizer):
    scores = Scorer([text]).scores([text])
    assert scores["bleu"] == pytest.approx(100)
    assert f"tok:{tokenizer}" in scores["signature"]


def test_tokenised_references_get_a_warning(heedful, trained, tmp_path):
    (tmp_path / "pairs.tsv").write_text("A dog.\tEin Hund .\nA cat.\tEine Katze .\n")
    settings = f"input={tmp_path}/pairs.tsv", "source_column=0", "target_column=1"
    result = heedful.attempt("evaluate", f"checkpoint={trained('gru')}", *settings)
    assert result.status == 0 and "look tokenised" in result.err


def test_a_setting_of_another_task_is_refused(heedful, trained, texts, pair_data):
    command = "evaluate", f"checkpoint={trained('gru')}"
    for scored in f"input={texts}/test.en", f"data={pair_data}":
        assert "text= does not apply" in heedful.refuses(*command, scored, "text=0")


def test_the_models_data_fixes_the_direction(heedful, trained, texts, tmp_path):
    (tmp_path / "a.csv").write_text("en,de\nThe dog sees my cat.,Der Hund sieht meine Katze.\n")
    (tmp_path / "b.csv").write_text("de,en\nDer Hund sieht meine Katze.,The dog sees my cat.\n")
    command = "evaluate", f"checkpoint={trained('gru')}", "beam=1"
    assert heedful(*command, f"input={tmp_path}/b.csv") == heedful(
        *command, f"input={tmp_path}/a.csv", "source_column=en", "target_column=de"
    )
    swapped = heedful.attempt(*command, f"source={texts}/valid.de", f"target={texts}/valid.en")
    assert "is read as de to en, and the model's data as en to de" in swapped.err


@pytest.mark.parametrize("exported", [False, True])
def test_whole_texts_are_scored_as_they_are_translated(heedful, trained, exported, tmp_path):
    model = trained("transformer")
    if exported:
        export = "format=ctranslate2", "quantize=int8", f"out={tmp_path}/export"
        heedful("export", f"checkpoint={model}", *export)
        model = tmp_path / "export"
    source, target = tmp_path / "in.en", tmp_path / "in.de"
    source.write_text("The <b>dog</b> sees my cat. We laugh.\n\n1984\nWE LAUGH.\n")
    heedful("translate", f"checkpoint={model}", f"input={source}", f"output={target}")
    command = "evaluate", f"checkpoint={model}", f"source={source}", f"target={target}"
    more = f"baseline={model}", "language=en", f"report={tmp_path}/report.html"
    scores = json.loads(heedful(*command, *more))
    assert scores["bleu"] == scores["baseline_bleu"] == pytest.approx(100) and scores["loss"] > 0
    for setting in "split=false", "protect=false":
        assert json.loads(heedful(*command, setting))["bleu"] < 99

import gzip
import json
import os
import pty
import re
import subprocess

import numpy as np
import pytest
from matplotlib.image import imread

from heedful import Translator
from heedful.pipeline.networks.transformer import Transformer

both = pytest.mark.parametrize("model", ["transformer", "gru"])


@pytest.fixture
def translate(heedful, trained, tmp_path):
    def run(model, text, *settings):
        (tmp_path / "in.txt").write_bytes(text.encode())
        arguments = f"checkpoint={trained(model)}", f"input={tmp_path}/in.txt", *settings
        result = heedful.attempt("translate", *arguments)
        assert result.status == 0, result.err
        return result.out.split("\n")[:-1], result.err

    return run


@both
def test_odd_lines_each_get_a_line(translate, model):
    lines, _ = translate(model, "hello\n\n \n\u200b\nzqxv 🦉\na\u2028b\x85c\n")
    assert [bool(line) for line in lines] == [True, False, False, False, True, True]
    assert translate(model, "")[0] == []


@both
def test_a_huge_line_is_cut_with_a_warning_and_changes_no_other(translate, model):
    short = "The dog sees my cat.\n"
    lines, warning = translate(model, short + "dog " * 5_000 + "\n" + short)
    assert "in.txt, line 2" in warning
    assert [lines[0], lines[2]] == translate(model, short)[0] * 2


@both
def test_output_is_the_same_alone_batched_and_reversed(translate, model):
    texts = ["dog\n", "Now the small dog sees my cat.\n", "my cat sees " * 20 + "\n"]

    def best(lines, *settings):
        printed = translate(model, "".join(lines), "n_best=1", *settings)[0]
        return [json.loads(line)["translations"][0] for line in printed]

    alone = [pytest.approx(best([text])[0], abs=1e-5) for text in texts]
    assert best(texts) == alone
    assert best(texts, "lines_at_once=2") == alone
    assert best(texts[::-1]) == alone[::-1] != best(texts)


@both
def test_n_best_scores_are_those_of_scoring_the_pairs(translate, model, tmp_path):
    source = "The dog sees my cat.\n"
    found = json.loads(translate(model, source, "n_best=3")[0][0])["translations"]
    scores = [each["score"] for each in found]
    assert len(scores) == 3 and scores == sorted(scores, reverse=True)
    (tmp_path / "target").write_text(found[0]["text"] + "\nHund Hund Hund\n", encoding="utf-8")
    best, nonsense = map(json.loads, translate(model, source * 2, f"target={tmp_path}/target")[0])
    assert best["score"] == pytest.approx(scores[0], abs=1e-4)
    assert nonsense["score"] < best["score"]


@pytest.mark.parametrize(("model", "maps"), [("transformer", (2, 4)), ("gru", (1, 1))])
def test_attention_is_written_for_each_line(translate, model, maps, tmp_path):
    translate(model, "The dog sees my cat.\n\n$\\x$ 你好\n", f"attention={tmp_path}/maps")
    for number in 1, 2, 3:
        content = json.loads((tmp_path / f"maps/{number}.json").read_text(encoding="utf-8"))
        weights = np.array(content["weights"])
        assert weights.shape == (*maps, len(content["target"]), len(content["source"]))
        np.testing.assert_allclose(weights.sum(-1), 1, atol=1e-3)
        assert imread(tmp_path / f"maps/{number}.png").std() > 0


def test_a_terminal_gets_each_answer_before_the_next_line(heedful, trained, translate):
    keyboard, terminal = pty.openpty()
    command = [*heedful.program, "translate", f"checkpoint={trained('gru')}"]
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE) as process:
        os.write(keyboard, b"The dog sees my cat.\n")
        answer = process.stdout.readline().decode()
        os.write(keyboard, b"\x04")
    assert process.returncode == 0
    assert [answer.strip()] == translate("gru", "The dog sees my cat.\n")[0]


def test_the_input_is_never_replaced_and_a_failure_keeps_the_old_output(heedful, trained, tmp_path):
    text, out = tmp_path / "in.txt", tmp_path / "out.txt"
    text.write_bytes(b"dog\n" * 3 + b"th\xe9\n")
    out.write_text("earlier")
    command = "translate", f"checkpoint={trained('gru')}", f"input={text}", "overwrite=true"
    assert "would replace the input" in heedful.refuses(*command, f"output={text}")
    assert "encoding=" in heedful.refuses(*command, f"output={out}", "lines_at_once=1")
    assert out.read_text() == "earlier"


@pytest.mark.parametrize("name", ["shared_vocabulary.json", "vocab.json", "source.spm"])
def test_no_vocabulary_of_the_model_is_replaced(heedful, name, tmp_path):
    for each in name, "in.txt":
        (tmp_path / each).write_text("dog")
    files = f"checkpoint={tmp_path}", f"input={tmp_path}/in.txt", f"output={tmp_path}/{name}"
    assert "would replace a file of the model" in heedful.refuses("translate", *files)


def test_embeddings_are_exported_with_a_label_for_each_vector(heedful, trained, tmp_path):
    from safetensors.numpy import load_file

    heedful("export", f"checkpoint={trained('gru')}", "format=embeddings", f"out={tmp_path}")
    table = load_file(trained("gru") / "model/model.safetensors")["embeddings.target.weight"]
    np.testing.assert_allclose(np.loadtxt(tmp_path / "vectors.tsv"), table, rtol=1e-6)
    labels = (tmp_path / "metadata.tsv").read_text(encoding="utf-8").split("\n")[:-1]
    assert len(labels) == len(table) and all(label.strip() for label in labels)


def test_segments_are_translated_into_what_the_outputs_name_says(translate, tmp_path):
    (expected,), _ = translate("gru", "The dog & I.\n")
    marked = '<srcset>\n<seg id="1">The dog &amp; I.</seg>\n<seg id="2"></seg>\n</srcset>\n'
    for name in "out.de.gz", "out.tsv":
        translate("gru", marked, f"output={tmp_path / name}")
    assert gzip.decompress((tmp_path / "out.de.gz").read_bytes()).decode() == f"{expected}\n\n"
    table = f"source\ttranslation\nThe dog & I.\t{expected}\n\t\n"
    assert (tmp_path / "out.tsv").read_text("utf-8") == table


def test_only_the_start_of_an_endless_line_is_encoded(translate):
    lines, warning = translate("gru", "dog " * 100_000)
    assert "has 400,000 characters" in warning
    assert lines == translate("gru", "dog " * 200)[0]


@both
def test_a_paragraph_is_its_sentences_and_a_number_is_copied(translate, model):
    sentences = ["The dog sees my cat.", "Today the kings love the small cow.", "We laugh."]
    text = "\n".join([" ".join(sentences), sentences[1].upper(), "12 345", *sentences]) + "\n"
    (paragraph, capitals, number, *alone), _ = translate(model, text)
    assert paragraph == " ".join(alone) and number == "12 345"
    assert capitals.isupper() and capitals.lower() == alone[1].lower()
    before, _ = translate(model, text, "split=false", "protect=false")
    assert before[0] != paragraph and before[2] != number and before[3:] == alone


@both
def test_markup_changes_nothing_else_and_a_lost_number_is_named(translate, model):
    text = "The <b>dog</b> sees 🦉 my cat.\nThe dog sees my cat.\n{name} sees 4711 cats.\n"
    (marked, plain, named), warning = translate(model, text)
    assert re.fullmatch(r".*<b>\w.*</b>.*🦉.*", marked) and named.count("{name}") == 1
    assert re.sub("</?b>| 🦉|🦉 ", "", marked) == plain
    assert warning.count("line") == 1 and "in.txt, line 3" in warning and "4711" in warning


def test_without_the_early_stop_search_takes_more_steps(trained, translate, monkeypatch):
    trained("transformer")  # whose validation would count
    steps, step = [], Transformer.step
    monkeypatch.setattr(Transformer, "step", lambda *given: steps.append(1) or step(*given))
    text, found = "Laugh sees the we my dog cat.\n", []
    for early in "true", "false":
        (line,), _ = translate("transformer", text, "n_best=5", f"early_stop={early}")
        found.append((len(steps), json.loads(line)["translations"][-1]["score"]))
        steps.clear()
    assert found[0][0] < found[1][0] and found[0][1] <= found[1][1]


def test_a_paragraph_has_one_score_and_one_picture(translate, tmp_path):
    text = "The dog sees my cat. We laugh.\nThe dog sees my cat.\nWe laugh.\n"
    printed, _ = translate("gru", text, "n_best=2", "length_penalty=0")
    whole, one, other = (json.loads(line)["translations"] for line in printed)
    sums = sorted((a["score"] + b["score"] for a in one for b in other), reverse=True)
    assert [each["score"] for each in whole] == pytest.approx(sums[:2], abs=1e-4)
    translate("gru", text.partition("\n")[0], f"attention={tmp_path}/maps")
    content = json.loads((tmp_path / "maps/1.json").read_text(encoding="utf-8"))
    weights = np.array(content["weights"])[0, 0]
    row, column = (content[side].index("<end>") + 1 for side in ("target", "source"))
    np.testing.assert_allclose(weights[:row, :column].sum(1), 1, atol=1e-3)
    np.testing.assert_allclose(weights[row:, column:].sum(1), 1, atol=1e-3)


@both
def test_a_sample_follows_from_the_seed_and_the_line(translate, trained, model):
    lines = ["The dog sees my cat.", "We laugh. My cat sees the small dog."] * 3
    text = "\n".join(lines) + "\n"
    drawn, _ = translate(model, text, "sample=true", "seed=3")
    assert len(set(drawn)) > 2
    assert translate(model, text, "sample=true", "seed=3", "lines_at_once=4")[0] == drawn
    translator = Translator.load(trained(model))
    assert translator.translate(lines, sample=True, seed=3) == drawn
    assert translator.translate(["Dog.", *lines[1:]], sample=True, seed=3)[1:] == drawn[1:]
    assert translator.translate(lines, sample=True, seed=4) != drawn
    several = translator.translate(lines, sample=True, seed=3, n_best=7)
    assert [(len(each), each[0]["text"]) for each in several] == [(7, each) for each in drawn]


def test_python_gives_the_commands_scores(translate, trained, tmp_path):
    translator, source = Translator.load(trained("gru")), "The dog sees my cat."
    (found,) = translator.translate([source], n_best=6)
    assert [json.dumps({"translations": found}, ensure_ascii=False)] == translate(
        "gru", source, "n_best=6"
    )[0]
    (pair,) = translator.score([source], [found[0]["text"]])
    assert pair["score"] == pytest.approx(found[0]["score"], abs=1e-4)


@pytest.mark.parametrize("setting", ["language=Elvish", "seed=-1", "temperature=0.5"])
def test_a_setting_that_cannot_work_is_refused(heedful, trained, texts, setting):
    command = "translate", f"checkpoint={trained('gru')}", f"input={texts}/test.en"
    assert setting in heedful.refuses(*command, setting)

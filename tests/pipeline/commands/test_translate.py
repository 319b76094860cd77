import gzip
import io
import json
import re
import subprocess

import numpy as np
import pytest
from matplotlib.image import imread

from heedful import InputError, Translator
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
def test_a_huge_line_is_split_and_changes_no_other(translate, model):
    short = "The dog sees my cat.\n"
    lines, _ = translate(model, short + "the dog sees my cat, " * 50 + "we laugh at 4711\n" + short)
    assert "4711" in lines[1] and len(lines[1].split()) > 50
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


def test_a_pipe_gets_its_answer_when_it_pauses(heedful, trained, translate):
    command = [*heedful.program, "translate", f"checkpoint={trained('gru')}"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, bufsize=0, **pipes) as process:
        process.stdin.write(b"The dog sees my cat.\n")
        answer = process.stdout.readline().decode()
        process.stdout.close()  # so it ends while it still waits for input
        process.stdin.write(b"We laugh.\n")
        assert (process.wait(), process.stderr.read()) == (141, b"")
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


def test_a_line_that_must_stay_whole_is_cut_with_a_warning(translate):
    lines, warning = translate("gru", "dog " * 100_000, "split=false", "protect=false")
    assert "has 400,000 characters" in warning
    assert lines == translate("gru", "dog " * 200, "split=false", "protect=false")[0]


def test_a_high_length_penalty_only_ranks_what_the_usual_one_finds(trained):
    translator, text = Translator.load(trained("transformer")), ["The dog sees my cat."]
    (usual,), (high,) = (translator.translate(text, n_best=5, length_penalty=n) for n in (1, 10))
    assert {each["text"] for each in high} == {each["text"] for each in usual}
    (pair,) = translator.score(text, [high[0]["text"]], length_penalty=10)
    assert pair["score"] == pytest.approx(high[0]["score"], rel=1e-3)


def test_samples_are_valid_text(trained):
    options = {
        "sample": True,
        "temperature": 100,
        "top_k": 10_000,
        "split": False,
        "protect": False,
    }
    (drawn,) = Translator.load(trained("gru")).translate(["We laugh."], n_best=30, **options)
    assert all(each["text"].isprintable() and "\ufffd" not in each["text"] for each in drawn)


def test_a_document_is_the_same_from_a_file_a_pipe_and_python(
    heedful, trained, tmp_path, monkeypatch
):
    page, out, terms = tmp_path / "a.md", tmp_path / "b.md", tmp_path / "terms.tsv"
    page.write_text("# The dog\n\n> The **dog** sees\n> my `cat`.\n\n    We laugh.\n")
    terms.write_text("dog\tWauwau\n")
    command = "translate", f"checkpoint={trained('gru')}", f"glossary={terms}"
    printed = heedful(*command, f"input={page}")
    assert re.fullmatch(r"# .*Wauwau.*\n\n> .*\n\n    We laugh.\n", printed)
    assert (printed.count("**"), printed.count("`cat`"), printed.count("Wauwau")) == (2, 1, 2)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(page.read_bytes())))
    assert heedful(*command, "format=markdown") == printed
    translator = Translator.load(trained("gru"))
    translator.translate_file(page, out, glossary=terms)
    assert out.read_text("utf-8") == printed
    for taken, message in (out, "exists"), (terms, "would replace the input"):
        with pytest.raises(InputError, match=message):
            translator.translate_file(page, taken, glossary=terms)


@pytest.mark.parametrize(
    ("name", "content", "setting", "message"),
    [
        ("a.csv", "id,en\n1,A dog.\n", "beam=2", "text=. Found 0: 'id', 1: 'en'"),
        ("a.md", "A dog.", "n_best=2", "n_best="),
        ("a.txt", "A dog.", "text=en", "format="),
        ("a.txt", "<!doctype html>\n<p>A dog.", "beam=2", "format=jsonl, html"),
        ("a.txt", "WEBVTT\n\n", "beam=2", "format=vtt"),
        ("a.json", '[{"en": "A dog."}]', "beam=2", "none of the formats"),
        ("a.xlf", "<xliff>\n<file>\n</xliff>", "beam=2", "a.xlf, line 3"),
    ],
)
def test_a_file_that_cannot_be_translated_leaves_no_output(
    heedful, trained, tmp_path, name, content, setting, message
):
    (tmp_path / name).write_text(content)
    files = f"checkpoint={trained('gru')}", f"input={tmp_path / name}", f"output={tmp_path}/out"
    assert message in heedful.refuses("translate", *files, setting)
    assert [each.name for each in tmp_path.iterdir()] == [name]


def test_evaluate_uses_a_glossary_and_scores_its_terms(heedful, trained, tmp_path):
    files = {"source": "The dog sees my dog.\nMy cat.\n", "target": "Der Wau.\nMeine Katze.\n"}
    for key, text in (files := files | {"glossary": "dog\tWau\ncat\tMiez\n"}).items():
        (tmp_path / key).write_text(text)
    command = "evaluate", *(f"{key}={tmp_path / key}" for key in files)
    assert json.loads(heedful(*command, f"checkpoint={trained('gru')}"))["term_accuracy"] == 100
    theirs = json.loads(heedful(*command, f"hypotheses={tmp_path}/target"))
    assert theirs["term_accuracy"] == pytest.approx(100 / 3, abs=0.01)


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
def test_markup_changes_nothing_else_and_a_number_stays(translate, model):
    text = "The <b>dog</b> sees 🦉 my cat.\nThe dog sees my cat.\n{name} sees 4711 cats.\n"
    (marked, plain, named), warning = translate(model, text)
    assert re.fullmatch(r".*<b>\w.*</b>.*🦉.*", marked) and named.count("{name}") == 1
    assert re.sub("</?b>| 🦉|🦉 ", "", marked) == plain
    assert named.count("4711") == 1 and not warning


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

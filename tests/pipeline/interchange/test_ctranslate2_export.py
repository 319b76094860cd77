import json
import shutil

import ctranslate2
import numpy as np
import pytest
from tokenizers import Tokenizer

from heedful import Translator
from heedful.pipeline.inference.search.engine import Search
from heedful.pipeline.inference.search.exported import engine_of
from heedful.pipeline.interchange.folder import load_on_device


@pytest.mark.parametrize("paper", [False, True])
def test_greedy_output_and_scores_equal_ours(heedful, trained, texts, paper, tmp_path):
    run, out = trained("transformer"), tmp_path / "exported"
    if paper:
        run, files = tmp_path / "run", (f"source={texts}/train.en", f"target={texts}/train.de")
        heedful(
            "prepare", "task=translation", *files, "joint_vocabulary=false", f"out={tmp_path}/d"
        )
        settings = "model.pre_norm=false", "model.tied=false", "trainer.max_steps=40"
        heedful(
            "train", f"data={tmp_path}/d", f"out={run}", *heedful.small("transformer"), *settings
        )
    heedful("export", f"checkpoint={run}", "format=ctranslate2", f"out={out}")
    greedy = "beam=1", "length_penalty=0", "n_best=1"
    printed = heedful("translate", f"checkpoint={run}", f"input={texts}/test.en", *greedy)
    ours = [json.loads(line)["translations"][0] for line in printed.splitlines()]

    source = Tokenizer.from_file(str(out / "tokenizer.json"))
    target = Tokenizer.from_file(str(out / "target_tokenizer.json")) if paper else source
    lines = (texts / "test.en").read_text(encoding="utf-8").splitlines()
    peer = ctranslate2.Translator(str(out))
    for mine, line in zip(ours, lines, strict=True):
        tokens = source.encode(line, add_special_tokens=False).tokens
        same = {"beam_size": 1, "length_penalty": 0, "max_decoding_length": 2 * len(tokens) + 10}
        (result,) = peer.translate_batch([tokens], return_scores=True, **same)
        assert target.decoder.decode(result.hypotheses[0]).strip() == mine["text"]
        # It spreads the probability of the banned tokens over the others.
        assert result.scores[0] == pytest.approx(mine["score"], rel=0.02)
    again = heedful("translate", f"checkpoint={out}", f"input={texts}/test.en", *greedy)
    theirs = [json.loads(line)["translations"][0] for line in again.splitlines()]
    assert theirs == [each | {"score": pytest.approx(each["score"], rel=0.02)} for each in ours]


def test_a_recurrent_translator_is_refused(heedful, trained, tmp_path):
    settings = f"checkpoint={trained('gru')}", "format=ctranslate2", f"out={tmp_path}/out"
    assert "recurrent" in heedful.refuses("export", *settings)
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def exports(heedful, trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    command = "export", f"checkpoint={trained('transformer')}", "format=ctranslate2"
    heedful(*command, f"out={folder}/fp32")
    heedful(*command, "quantize=int8", f"out={folder}/int8")
    return folder


def test_an_export_scores_and_attends_as_its_model_does(trained, exports):
    ours, theirs = (
        engine_of(load_on_device(each, "cpu"))
        for each in (trained("transformer"), exports / "fp32")
    )
    assert theirs.max_length == ours.max_length
    sources = ours.encode(["The dog sees my cat.", "We laugh."])
    found = [best[0] for best in theirs.search(sources, Search())]
    targets = [each.ids for each in found]
    scores = ours.score(sources, targets)
    np.testing.assert_allclose(theirs.score(sources, targets), scores, rtol=0.02)
    assert [each.score for each in found] == pytest.approx([a / b for a, b in scores], abs=0.01)
    for pair in zip(sources, targets, strict=True):
        np.testing.assert_allclose(theirs.attention(*pair), ours.attention(*pair), atol=1e-4)


def test_an_int8_export_translates_whole_texts_and_samples(exports):
    assert ctranslate2.Translator(str(exports / "int8")).compute_type.startswith("int8")
    translate = Translator.load(exports / "int8").translate
    one, other, both, blank = translate(
        ["The dog sees my cat.", "We laugh.", "The <b>dog</b> sees my cat.\nWe laugh. 12", " "]
    )
    assert both.replace("<b>", "", 1).replace("</b>", "", 1) == f"{one}\n{other} 12" != both
    assert not blank and len(translate(["We laugh."], n_best=3)[0]) == 3
    drawn = [translate(["We laugh."] * 8, sample=True, seed=seed) for seed in (1, 1, 2)]
    assert drawn[0] == drawn[1] != drawn[2] and len(set(drawn[0])) > 1
    assert len(translate(["We laugh."], n_best=3, sample=True)[0]) == 3


def test_what_an_export_cannot_do_is_refused(heedful, exports, texts, tmp_path):
    export = shutil.copytree(exports / "int8", tmp_path / "export")
    command = "translate", f"checkpoint={export}", f"input={texts}/test.en"
    assert "attention= does not" in heedful.refuses(*command, f"attention={tmp_path}/maps")
    assert "precision=bf16-mixed" in heedful.refuses(*command, "precision=bf16-mixed")
    assert "a file of the model" in heedful.refuses(*command, f"output={export}/model.bin")
    again = "export", f"checkpoint={export}", "format=embeddings", f"out={tmp_path}/out"
    assert "is a CTranslate2 export" in heedful.refuses(*again)
    (export / "model.bin").write_bytes((export / "model.bin").read_bytes()[:1_000])
    assert "damaged" in heedful.refuses(*command)


def test_an_export_that_records_no_settings_still_runs(heedful, exports, tmp_path):
    export = shutil.copytree(exports / "fp32", tmp_path / "export")
    config = json.loads((export / "config.json").read_text())
    del config["heedful"]
    (export / "config.json").write_text(json.dumps(config))
    (tmp_path / "a.csv").write_text("en,de\nThe dog sees my cat.,Der Hund sieht meine Katze.\n")
    earlier, now = (
        heedful("evaluate", f"checkpoint={each}", f"input={tmp_path}/a.csv")
        for each in (export, exports / "fp32")
    )
    assert earlier == now

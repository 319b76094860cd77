"""A mix trains on no folder's validation texts, and nothing trains a translator backwards."""

import json
from pathlib import Path
from random import Random

import pytest
import torch
import yaml

from heedful.pipeline.tasks.teacher_forcing import TranslationExamples
from heedful.preprocessing.prepare import prepare
from heedful.preprocessing.stages.pretraining import PretrainingStage
from heedful.preprocessing.stages.translation import TranslationStage
from heedful.preprocessing.storage.prepared import PreparedFolder

RANDOM = Random(0)
WORDS = [a + b + c for a in "bdkl" for b in "aeiou" for c in "mnst"]


def sentences(count):
    return [" ".join(RANDOM.choices(WORDS, k=8)).capitalize() + "." for _ in range(count)]


def pairs(count):
    return list(zip(sentences(count), sentences(count), strict=True))


def folder_of(name, train, valid, **settings):
    for suffix, rows in ("tsv", train), ("valid.tsv", valid):
        Path(f"{name}.{suffix}").write_text("".join(f"{a}\t{b}\n" for a, b in rows))
    files = {"input": f"{name}.tsv", "valid_input": f"{name}.valid.tsv"}
    prepare(TranslationStage(**files, out=name, **settings))
    return PreparedFolder.open(name)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("shuffle", ["records", "runs"])
def test_validation_texts_of_the_other_folder_are_left_out_and_a_run_keeps_its_batches(
    heedful, monkeypatch, shuffle
):
    own, general, valid, its_valid, spare = pairs(9), pairs(9), pairs(4), pairs(1), sentences(3)
    leaks = [
        (valid[0][0].lower(), spare[0]),
        (f">>de<< {valid[1][1]}", valid[1][0]),
        (spare[1], valid[2][1].replace(".", " !")),
        (f"Bam dem. {valid[3][0]} Kot", spare[2]),
    ]
    data = folder_of("own", [*own[:4], *its_valid, *own[4:]], valid)
    mixed = [leaks[0], *general[:3], *leaks[1:3], *general[3:], leaks[3]]
    folder_of("general", mixed, its_valid, vocabulary="own")
    seen, usual = set(), TranslationExamples.train_batch

    def noting(examples, indices, *more):
        seen.update(map(data.vocabulary.decode, examples.split.values("source", indices)))
        return usual(examples, indices, *more)

    monkeypatch.setattr(TranslationExamples, "train_batch", noting)
    command = "train", "data=own", "out=run", *heedful.small("gru"), "batch_tokens=900"
    command += "mix.general=general", "share.general=0.5", f"shuffle={shuffle}"
    log = heedful.attempt(*command, "trainer.max_steps=2").err
    assert "4 of the 13 training records of general" in log
    assert "1 of the 10 training records of own" in log
    assert seen == {source for source, _ in own + general}
    seen.clear()
    heedful(*command, "trainer.max_steps=4")
    assert seen == {source for source, _ in own + general}

    checkpoint = torch.load("run/checkpoints/last.ckpt", weights_only=True)
    del checkpoint["run"]["left_out"]  # as in a run that left nothing out
    torch.save(checkpoint, "run/checkpoints/last.ckpt")
    heedful(*command, "trainer.max_steps=8")
    assert seen == {source for source, _ in own + its_valid + mixed}


@pytest.mark.parametrize("next_sentence", [True, False])
def test_instances_of_a_validation_document_are_found_wherever_they_were_cut(next_sentence):
    documents = ["\n".join(sentences(12)) for _ in range(8)]
    for name, texts in {"own": documents[:2], "valid": documents[2:4], "all": documents}.items():
        Path(f"{name}.txt").write_text("\n\n".join(texts))
    settings = {"next_sentence": next_sentence, "max_length": 48}
    prepare(PretrainingStage(input="own.txt", valid_input="valid.txt", out="own", **settings))
    settings |= {"vocabulary": "own", "max_length": 40, "seed": 1, "valid_size": 0}
    prepare(PretrainingStage(input="all.txt", out="all", **settings))
    own, whole = PreparedFolder.open("own"), PreparedFolder.open("all")

    wanted, held = [], " ".join(" ".join(documents[2:4]).lower().split())
    for number, row in enumerate(row for x in whole.train.batches for row in x.to_pylist()):
        ids = row["tokens"]
        for at, label in zip(row["masked_lm_positions"], row["masked_lm_labels"], strict=True):
            ids[at] = label
        end = ids.index(whole.vocabulary.end_id)
        segments = filter(None, map(whole.vocabulary.decode, (ids[:end], ids[end:])))
        if any(segment in held for segment in segments):
            wanted.append(number)
    found = PretrainingStage.records_holding(whole, PretrainingStage.validation_texts(own))
    assert 0 < len(wanted) < len(whole.train)
    assert found.tolist() == wanted


def test_the_texts_that_a_folder_trains_on_are_known_in_any_form():
    rows, (new,) = pairs(3), sentences(1)
    folder = folder_of("own", rows, pairs(1))
    texts = [new, rows[0][0].upper(), rows[1][1], f"Bam. {rows[2][0]}", "", rows[0][0]]
    assert TranslationStage.trained_on(folder, texts).tolist() == [0, 1, 1, 1, 0, 1]


def test_the_model_decides_the_direction_and_is_where_training_starts(heedful, trained, texts):
    model = trained("gru")
    Path("memory.tsv").write_text("de\ten\nEin Hund.\tA dog.\n")
    command = "prepare", "task=translation", f"vocabulary={model}", "valid_size=0"
    assert "en to de" in heedful(*command, "input=memory.tsv", "out=turned")
    assert "up to date" in heedful(*command, "input=memory.tsv", "out=turned")
    heedful("train", "data=turned", "out=run", "trainer.max_steps=1")
    assert yaml.safe_load(Path("run/config.yaml").read_text())["init"] == str(model.resolve())

    backwards = f"source={texts}/test.de", f"target={texts}/test.en", "out=backwards"
    heedful(*command, *backwards)
    assert PreparedFolder.open("backwards").checkpoint is None
    refused = heedful.refuses("train", "data=backwards", f"init={model}", "out=no")
    assert "is de to en" in refused and "translates en to de" in refused
    refused = heedful.refuses("train", "data=turned", "mix.a=backwards", "share.a=0.5", "out=no")
    assert "mix.a=backwards is de to en" in refused

    by_a_folder = "prepare", "task=translation", "input=memory.tsv", "valid_size=0", "out=either"
    assert "de to en" in heedful(*by_a_folder, "vocabulary=backwards")
    as_in_the_file = PreparedFolder.open("either").fingerprint
    assert "en to de" in heedful(*by_a_folder, "vocabulary=turned")
    assert PreparedFolder.open("either").fingerprint != as_in_the_file


def test_a_folder_that_recorded_no_translator_stays_so(heedful, trained, texts):
    files = f"source={texts}/test.en", f"target={texts}/test.de", "out=data"
    command = "prepare", "task=translation", f"vocabulary={trained('gru')}", *files
    heedful(*command)
    manifest = json.loads(Path("data/manifest.json").read_text()) | {"checkpoint": ""}
    del manifest["direction"]
    Path("data/manifest.json").write_text(json.dumps(manifest))
    assert "up to date" in heedful(*command)
    assert PreparedFolder.open("data").checkpoint is None


def test_a_bert_gives_a_translator_its_vocabulary_and_no_start(trained):
    assert folder_of("own", pairs(2), pairs(1), vocabulary=str(trained("bert"))).checkpoint is None

import csv
import json
import logging
import random
from importlib import metadata

import hydra
import numpy as np
import pandas as pd
import pytest
import torch
from datasets import Dataset
from pytorch_lightning import Trainer

import heedful as public


def test_the_public_names_are_few_and_all_exist():
    names = {"InputError", "Predictor", "Translator", "evaluate", "prepare", "train"}
    names |= {"Packed", "Seq2Seq", "lightning_modules"}
    assert set(dir(public)) == set(public.__all__) == names
    assert all(getattr(public, name).__doc__ for name in names)
    assert not hasattr(public, "Task")


def test_a_script_gets_what_the_commands_give(heedful, texts, tmp_path):
    files = {"source": texts / "train.en", "target": texts / "train.de"}
    data = public.prepare(
        task="translation", **files, drop_copies=False, max_ratio=None, out=tmp_path / "a,b"
    )
    run = tmp_path / "run"
    metrics = public.train(
        *heedful.small("gru"), "trainer.max_steps=30", data=data, out=run, seed=3
    )
    assert metrics == json.loads((run / "metrics.json").read_text())
    assert public.evaluate(checkpoint=run, data=data)["bleu"] == metrics["bleu"]
    lines = (texts / "test.en").read_text(encoding="utf-8").splitlines()
    printed = heedful("translate", f"checkpoint={run}", f"input={texts}/test.en", "beam=2")
    translator = public.Translator.load(run, device="cpu")
    assert translator.translate(iter(lines), beam=2) == printed.splitlines()
    assert translator.translate([]) == []
    with pytest.raises(public.InputError, match="list of texts"):
        translator.translate("One text.")
    with pytest.raises(public.InputError, match=r"line 2.* half a character"):
        translator.translate(["A dog.", "A \ud83d dog."])


def test_a_mistake_raises_and_the_callers_own_hydra_survives(tmp_path):
    (tmp_path / "mine.yaml").write_text("answer: 42")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        with pytest.raises(public.InputError, match="Did you mean vocab_size"):
            public.prepare(task="translation", vocab_sise=3)
        assert hydra.compose("mine").answer == 42


def test_only_one_name_is_installed():
    names = metadata.packages_distributions().items()
    assert [name for name, owners in names if "heedful" in owners] == ["heedful"]


def test_a_library_call_leaves_the_process_as_it_found_it(heedful, texts, tmp_path):
    def state():
        names = "", "heedful", "pipeline", "preprocessing", "pytorch_lightning", "lightning_fabric"
        loggers = [(each.level, [*each.handlers]) for each in map(logging.getLogger, names)]
        generators = torch.get_rng_state().tolist(), np.random.get_state()[2], random.getstate()
        return loggers, generators, float("1e-310") * 1.0, csv.field_size_limit()

    (tmp_path / "pairs.csv").write_text("en,de\none,eins\ntwo,zwei\n")
    torch.set_flush_denormal(False)  # the commands of other tests ran in this process
    csv.field_size_limit(1_000)
    before, run = state(), tmp_path / "run"
    data = public.prepare(task="translation", input=tmp_path / "pairs.csv", out=tmp_path / "data")
    public.train(*heedful.small("gru"), "trainer.max_steps=2", data=data, out=run)
    public.evaluate(checkpoint=run, input=tmp_path / "pairs.csv")
    public.Translator.load(run).translate(["one"])
    module, batches = public.lightning_modules(data, init=run)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    Trainer(accelerator="cpu", max_steps=2, **quiet).fit(module, datamodule=batches)
    assert state() == before


def test_a_table_in_memory_gives_what_its_file_gives(tuned, task_texts, tmp_path, caplog):
    file = task_texts / "classification.valid"
    with file.open() as lines:
        rows = list(csv.DictReader(lines, delimiter="\t"))
    settings = {"task": "classification", "text": "text", "label": "animal", "valid_size": 0}
    settings |= {"vocabulary": task_texts / "vocab.txt", "exclude": rows[:1]}
    stored = set()
    for number, table in enumerate([file, rows, pd.DataFrame(rows), Dataset.from_list(rows)]):
        data = public.prepare(input=table, out=tmp_path / str(number), **settings)
        stored.add((data / "train/data-00000-of-00001.arrow").read_bytes())
    assert len(stored) == 1
    assert "Read (arrow, text=text, label=animal): input\n" in caplog.text
    assert "1 in test set" in caplog.text
    run = tuned("classification")
    scores = [public.evaluate(checkpoint=run, input=x) for x in (file, pd.DataFrame(rows))]
    assert scores[0] == scores[1]
    with pytest.raises(public.InputError, match=r"input= takes a path, .* this is a list"):
        public.prepare(input=["a text"], out=tmp_path / "none", **settings)

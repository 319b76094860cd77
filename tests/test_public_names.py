import json

import hydra
import pytest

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


def test_a_mistake_raises_and_the_callers_own_hydra_survives(tmp_path):
    (tmp_path / "mine.yaml").write_text("answer: 42")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        with pytest.raises(public.InputError, match="Did you mean vocab_size"):
            public.prepare(task="translation", vocab_sise=3)
        assert hydra.compose("mine").answer == 42

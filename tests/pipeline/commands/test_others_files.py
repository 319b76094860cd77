"""With overwrite=true too, a command removes or replaces only what heedful wrote."""

import json
import shutil
from pathlib import Path

import pytest

from heedful.pipeline.commands import demo
from heedful.pipeline.interchange.folder import load_model, save_model
from heedful.preprocessing.errors import InputError


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("mine")
    return dict.fromkeys(names, b"mine")


def content(folder="."):
    return {str(file): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.fixture
def train(heedful, pair_data):
    return "train", f"data={pair_data}", *heedful.small("gru"), "trainer.max_steps=1"


@pytest.mark.parametrize(
    "name",
    [
        *("model/net.py", "model", "config.yaml", "metrics.csv", "checkpoints/last.ckpt"),
        "tensorboard/events.out.tfevents.1",
    ],
)
def test_train_never_clears_a_folder_that_no_run_wrote(heedful, train, name):
    theirs = put(name)
    assert f"holds '{name}'" in heedful.refuses(*train, "out=.", "overwrite=true")
    assert content() == theirs


def test_a_new_run_keeps_the_users_files_and_follows_no_link(heedful, train, trained):
    shutil.copytree(trained("gru"), "run")
    earlier_events = next(Path("run/tensorboard").glob("events.*"))
    theirs = put("run/model/README.md", "run/tensorboard/a.txt", "run/checkpoints/a.ckpt", "victim")
    for name in "metrics.csv", "model/model.safetensors", ".config.yaml.partial":
        Path("run", name).unlink(missing_ok=True)
        Path("run", name).symlink_to(Path("victim").resolve())
    heedful(*train, "out=run", "overwrite=true")
    assert content().items() >= theirs.items() and not earlier_events.exists()
    assert json.loads(Path("run/metrics.json").read_text())["steps"] == 1

    Path("run/checkpoints").rename("elsewhere")
    Path("run/checkpoints").symlink_to("../elsewhere")
    before = content()
    for setting in "overwrite=true", "trainer.max_steps=2":
        assert "'checkpoints' (a link)" in heedful.refuses(*train, "out=run", setting)
    assert content() == before


def test_another_model_in_a_run_folder_is_the_users(heedful, train, trained):
    shutil.copytree(trained("gru"), "run")
    Path("run/model/config.json").write_text('{"model_type": "bert"}')
    before = content()
    assert "holds 'model/config.json'" in heedful.refuses(*train, "out=run", "overwrite=true")
    assert content() == before


def test_two_exports_share_a_folder_only_for_one_model(heedful, tuned):
    export = "export", "out=out", "overwrite=true"
    heedful(*export, f"checkpoint={tuned('regression')}", "format=onnx")
    heedful(*export, f"checkpoint={tuned('regression')}", "format=huggingface")
    assert Path("out/model.onnx").exists() and Path("out/model.safetensors").exists()
    heedful(*export, f"checkpoint={tuned('classification')}", "format=huggingface")
    assert not Path("out/model.onnx").exists()


def test_saving_a_model_replaces_a_model_and_nothing_else(trained):
    theirs = put("theirs/config.json", "ours/README.md")
    with pytest.raises(InputError, match=r"holds 'config\.json'"):
        save_model(load_model(trained("gru")), Path("theirs"))
    assert content() == theirs
    for name in "gru", "bert":
        save_model(load_model(trained(name)), Path("ours"))
    assert load_model("ours").task == "pretraining" and content().items() >= theirs.items()


@pytest.mark.parametrize(
    "format, first, second, name",
    [
        ("huggingface", "bert", "classification", "tokenizer.json"),
        ("ctranslate2", "transformer", "transformer", "model.bin"),
        ("embeddings", "gru", "bert", "metadata.tsv"),
    ],
)
def test_an_export_replaces_an_export_whole_and_nothing_else(
    heedful, trained, tuned, monkeypatch, format, first, second, name
):
    second = tuned(second) if second == "classification" else trained(second)
    export = "export", f"format={format}", "overwrite=true"
    theirs = put(f"theirs/{name}", "ours/README.md")
    assert f"holds '{name}'" in heedful.refuses(*export, f"checkpoint={second}", "out=theirs")
    assert content() == theirs

    heedful(*export, f"checkpoint={trained(first)}", "out=ours")
    Path("ours", name).unlink()
    Path("ours", name).symlink_to(Path("theirs", name).resolve())
    if format == "huggingface":  # as in an older export
        Path("ours/vocab.txt").unlink()
    before = content()

    def full_disk(*_):
        raise OSError("No space left")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full_disk)
        assert "No space left" in heedful.refuses(*export, f"checkpoint={second}", "out=ours")
    assert content() == before
    heedful(*export, f"checkpoint={second}", "out=ours")
    heedful(*export, f"checkpoint={second}", "out=anew")
    assert content().items() >= theirs.items()
    assert all(Path("ours", Path(n).name).read_bytes() == c for n, c in content("anew").items())
    heedful(*export, f"checkpoint={trained(first)}", "out=ours")


def test_a_model_that_transformers_saved_is_the_users(heedful, trained):
    export = "export", f"checkpoint={trained('bert')}", "format=huggingface", "out=out"
    heedful(*export)
    assert "is not empty" in heedful.refuses(*export)
    config = json.loads(Path("out/config.json").read_text()) | {"transformers_version": "5"}
    Path("out/config.json").write_text(json.dumps(config))
    assert "holds 'config.json'" in heedful.refuses(*export, "overwrite=true")


def test_the_demo_may_be_repeated_and_replaces_no_other_text(heedful):
    for _ in range(2):
        demo._write_texts(Path("out"))
    theirs = put("out/text/example.en")
    assert "holds 'text/example.en'" in heedful.refuses("demo", "out=out")
    Path("out/runs").symlink_to("..")
    assert "holds 'runs' (a link)" in heedful.refuses("demo", "out=out")
    assert Path("out/text/example.en").read_bytes() == theirs["out/text/example.en"]

import csv
import json
import shutil

import pytest
import torch
import yaml
from safetensors.torch import load_file

from heedful.pipeline.schema import as_dict, defaults
from heedful.pipeline.training.settings import ScheduleSettings, Settings, TrainerSettings
from heedful.pipeline.training.step.optimizers import lr_factor


@pytest.fixture
def train(heedful, pair_data, instance_data, tmp_path):
    def command(model, *settings):
        data = instance_data if model == "bert" else pair_data
        return "train", f"data={data}", f"out={tmp_path}/run", *heedful.small(model), *settings

    return command


def rows_of(run):
    return list(csv.DictReader((run / "metrics.csv").read_text().splitlines()))


def test_the_run_folder_holds_what_scripts_rely_on(trained):
    run = trained("transformer")
    for name in "config.json", "model.safetensors", "tokenizer.json":
        assert (run / "model" / name).is_file()
    assert (run / "checkpoints/last.ckpt").is_file() and (run / "curves.png").is_file()
    assert any(run.rglob("events.out.tfevents.*"))
    assert yaml.safe_load((run / "config.yaml").read_text())["model"]["dropout"] is not None
    metrics = json.loads((run / "metrics.json").read_text())
    assert {"bleu", "chrf", "signature", "loss", "train_seconds", "tokens_per_second"} <= set(
        metrics
    )
    assert metrics["steps"] == int(rows_of(run)[-1]["step"]) == 60


@pytest.mark.parametrize("model", ["transformer", "gru", "bert"])
def test_overfit_drives_the_loss_to_near_zero(heedful, train, model):
    settings = "experiment=overfit", "batch_tokens=100", "optimizer.lr=0.02"
    assert json.loads(heedful(*train(model, *settings)))["train_loss"] < 0.05


@pytest.mark.parametrize("model", ["transformer", "gru", "bert"])
@pytest.mark.parametrize(
    ("device", "precision"),
    [
        ("cpu", "bf16-mixed"),
        pytest.param("cuda", "bf16-mixed", marks=pytest.mark.cuda),
        pytest.param("cuda", "16-mixed", marks=pytest.mark.cuda),
    ],
)
def test_mixed_precision_follows_fp32(heedful, train, model, device, precision):
    command = train(model, "trainer.max_steps=6", "batch_tokens=200", "model.dropout=0")
    exact = json.loads(heedful(*command))
    mixed = f"trainer.accelerator={device}", f"trainer.precision={precision}", "overwrite=true"
    assert json.loads(heedful(*command, *mixed))["loss"] == pytest.approx(exact["loss"], rel=0.02)


@pytest.mark.cuda
@pytest.mark.parametrize("recomputed", [False, True])
@pytest.mark.parametrize("model", ["transformer_tiny", "bert_tiny", "modern_tiny"])
def test_our_kernels_train_as_torchs_do(
    heedful, pair_data, instance_data, tmp_path, monkeypatch, model, recomputed
):
    data = pair_data if model == "transformer_tiny" else instance_data
    command = "train", f"data={data}", f"model={model}", "model.width=256", "batch_tokens=1500"
    command += "trainer.max_steps=8", "model.dropout=0", "cuda_graphs=true", "optimizer.lr=0.001"
    command += (f"trainer.activation_checkpointing={recomputed}",)
    ours = json.loads(heedful(*command, f"out={tmp_path}/ours"))["train_loss"]
    monkeypatch.setattr("heedful.pipeline.ops.kernels.available.has_triton", lambda device: False)
    theirs = json.loads(heedful(*command, f"out={tmp_path}/theirs"))["train_loss"]
    assert ours != theirs and ours == pytest.approx(theirs, rel=0.01)


def test_the_saved_model_is_the_best_one_and_not_the_last(heedful, train, tmp_path):
    rising = "optimizer.lr=3", "schedule.warmup=60", "average=0", "batch_tokens=200"
    command = train("bert", *rising, "trainer.max_steps=30", "validate_every=3", "log_every=3")
    metrics = json.loads(heedful(*command))
    losses = [float(row["valid_mlm_loss"]) for row in rows_of(tmp_path / "run")]
    assert metrics["mlm_loss"] == pytest.approx(min(losses), rel=1e-4) and min(losses) < losses[-1]


def test_init_continues_a_translator_and_needs_its_vocabulary(heedful, trained, texts, tmp_path):
    init, files = trained("gru"), (f"source={texts}/test.en", f"target={texts}/test.de")
    heedful("prepare", "task=translation", *files, f"out={tmp_path}/own")
    heedful("prepare", "task=translation", *files, f"vocabulary={init}", f"out={tmp_path}/same")
    command = "train", f"init={init}", f"out={tmp_path}/run", "trainer.max_steps=1"
    message = heedful.refuses(*command, f"data={tmp_path}/own")
    assert str(init) in message and f"{tmp_path}/own" in message
    assert "contradicts" in heedful.refuses(*command, f"data={tmp_path}/same", "model=lstm")
    for setting, said in {
        "+model.laiers=2": "Did you mean model.layers?",
        "++model.width=8": "contradicts",
        "model.heads=2": "Nothing here reads",
    }.items():
        assert said in heedful.refuses(*command, f"data={tmp_path}/same", setting)
    heedful(*command, f"data={tmp_path}/same", "optimizer.lr=1e-5", "+model.state_width=32")
    before = load_file(init / "model/model.safetensors")
    after = torch.load(tmp_path / "run/checkpoints/last.ckpt", weights_only=True)["state_dict"]
    assert 0 < max((before[name] - after[f"network.{name}"]).abs().max() for name in before) < 1e-4


@pytest.mark.parametrize(
    "recipe",
    [
        "multi30k_transformer",
        "multi30k_consistency",
        "multi30k_gru",
        "tatoeba_spa",
        "tatoeba_cmn",
        "classic_gru",
        "paper_base",
    ],
)
def test_a_recipe_prepares_and_trains(heedful, texts, recipe, tmp_path):
    sides = [(texts / f"test.{side}").read_text("utf-8").splitlines() for side in ("en", "de")]
    (tmp_path / "pairs.txt").write_text(
        "\n".join(map("\t".join, zip(*sides, strict=True))), "utf-8"
    )
    heedful(
        "prepare", f"experiment={recipe}", f"input={tmp_path}/pairs.txt", f"out={tmp_path}/data"
    )
    first = json.loads(heedful("inspect", f"data={tmp_path}/data", "limit=1", "format=jsonl"))
    source = "".join(first["source"][1:-1]).replace("▁", " ").strip().lower()
    assert source in map(str.lower, sides[recipe == "tatoeba_spa"])
    small = "model.width=16", "model.state_width=16" if "gru" in recipe else "model.feed_forward=16"
    folders = f"data={tmp_path}/data", f"out={tmp_path}/run"
    metrics = heedful("train", f"experiment={recipe}", *folders, *small, "trainer.max_steps=2")
    assert json.loads(metrics)["steps"] == 2


@pytest.mark.parametrize("size", ["base", "big"])
def test_the_papers_recipes_have_the_papers_learning_rate(heedful, pair_data, size):
    shown = heedful(
        "train", f"data={pair_data}", "out=x", f"experiment=paper_{size}", "--cfg", "job"
    )
    config = yaml.safe_load(shown)
    schedule, width = ScheduleSettings(**config["schedule"]), config["model"]["width"]
    assert config["model"]["pre_norm"] is False
    for step in 1, 3_999, 4_000, 90_000:
        rate = config["optimizer"]["lr"] * lr_factor(schedule, step - 1, 100_000)
        assert rate == pytest.approx(width**-0.5 * min(step**-0.5, step * 4_000**-1.5), rel=1e-3)


def test_any_logger_or_callback_can_be_added(heedful, train, tmp_path):
    logger = "+loggers.csv._target_=pytorch_lightning.loggers.CSVLogger"
    callback = "+callbacks.best._target_=pytorch_lightning.callbacks.ModelCheckpoint"
    settings = f"+loggers.csv.save_dir={tmp_path}/logs", f"+callbacks.best.dirpath={tmp_path}/best"
    monitor = "+callbacks.best.monitor=valid_loss"
    heedful(*train("gru", "trainer.max_steps=2", logger, callback, monitor, *settings))
    assert "valid_bleu" in next(tmp_path.glob("logs/**/metrics.csv")).read_text()
    assert any(tmp_path.glob("best/*.ckpt"))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("trainer.max_epoch=3", "Did you mean trainer.max_epochs?"),
        ("lr=0.1", "Did you mean optimizer.lr?"),
        ("model=grue", "Did you mean gru?"),
        ("experiment=overfitt", "Did you mean overfit?"),
        ("optimizer.lr=fast", "optimizer.lr"),
        ("optimizer.lr=0.1,0.2", "--multirun"),
        ("model.cell=(a b", "quote it"),
        ("model.cell=rnn", "gru, lstm"),
        ("model.bidirectional=perhaps", "true or false"),
        ("model.layers=1.5", "a whole number"),
        ("+model.laiers=2", "Did you mean model.layers?"),
        ("+task.smoothing=0", "Did you mean task.label_smoothing?"),
        ("task.label_smoothing=abc", "task.label_smoothing=abc must be a number"),
        ("optimizer.name=adam", "muon, adamw, sgd"),
        ("schedule.name=cosin", "linear, cosine"),
        ("+optimizer.nesterov=true", "optimizer.nesterov"),
        ("model.dropout=1.5", "at most 0.99"),
        ("batch_tokens=4", "counts tokens, not sentences"),
        ("trainer.devices=0", "devices"),
        ("task=pretraining", "translation data"),
        ("data=nowhere", "nowhere"),
        ("--seed=3", "seed=3"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_no_folder(
    heedful, train, setting, message, tmp_path
):
    said = heedful.refuses(*train("gru", setting))
    assert message in said and said.count("\n") == 1
    assert not (tmp_path / "run").exists()


def test_files_without_a_checkpoint_are_not_replaced(heedful, train, trained, tmp_path):
    shutil.copytree(trained("gru") / "model", tmp_path / "run/model")
    assert "overwrite=true" in heedful.refuses(*train("gru", "trainer.max_steps=1"))
    assert (tmp_path / "run/model/model.safetensors").is_file()


def test_no_means_false_and_a_setting_without_effect_is_named(heedful, train, tmp_path):
    idle = "model.input_feeding=false", "schedule=constant", "+schedule.floor=0.5"
    done = heedful.attempt(*train("gru", "trainer.max_steps=1", "model.bidirectional=no", *idle))
    weights = load_file(tmp_path / "run/model/model.safetensors")
    assert (
        "encoder.cells.0.input.weight" in weights and "encoder.cells.1.input.weight" not in weights
    )
    assert all(
        f"{key} has no effect" in done.err for key in ("model.input_feeding", "schedule.floor")
    )


def test_the_defaults_of_the_yaml_files_are_those_that_a_stored_run_would_get(heedful, pair_data):
    shown = yaml.safe_load(heedful("train", f"data={pair_data}", "out=x", "--cfg", "job"))
    expected = defaults(Settings) | {"trainer": as_dict(TrainerSettings()), "task": shown["task"]}
    assert shown.items() >= (expected | {"cuda_graphs": None}).items()  # a stored run stays eager

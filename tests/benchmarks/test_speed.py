"""Each kind of row in benchmarks/speed, and gpu.py, which runs them."""

import os
import runpy
import shutil
import sys
import time
from pathlib import Path

import pytest
import yaml

TIMED = {"per_second", "start_seconds", "megabytes"}
COMPARED = TIMED | {"ratio", "range"}
UTILISATION = {"peak_gflops", "flops_utilisation"}
TRAINED = {"seconds_from_raw_text", "steps", "train_seconds", "tokens_per_second"}
NARROW = "model.width=32", "model.feed_forward=48"
SHALLOW = *NARROW, "model.encoder_layers=1", "model.decoder_layers=1"


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """Shared, as by the rows of one command, so that the data is prepared once."""
    return tmp_path_factory.mktemp("work")


@pytest.fixture
def row(heedful, module, printed, data, work, forked_python, monkeypatch):
    """The figures of one row. Only the sides that are timed get a process."""

    def run_here(command):
        assert command[:3] == [forked_python, "-m", "heedful"]
        return heedful(*command[3:])

    monkeypatch.setattr(sys, "executable", forked_python)
    # A fork's work is not that of the process that stands in for it.
    clock = {"processor_seconds": lambda pid: time.perf_counter()}
    timing = module("timing", PEAK_SIZE=64, run=run_here, **clock)
    translation = module("translation", STEP_PAIRS=16)
    translation.AT_ONCE |= {"torch": 8, "eole": 8, "joeynmt": 4}
    module("pretraining", PEER_TOKENS=128, SMALL=module("pretraining").Size(1, 64, 256))
    module("quality", SMALL_STEPS=2)

    def program():
        runpy.run_path(str(timing.HERE), run_name="__main__")

    def figures(name, *options):
        (found,) = printed(program, data, work, name, "--small", "--rounds", 1, *options)
        assert found.pop("row") == name
        return found

    return figures


def assert_compared(figures, ours, *others):
    assert figures[ours].keys() - {"bleu"} == TIMED and figures[ours]["per_second"] > 0
    for name in others:
        assert figures[name].keys() - {"bleu"} == COMPARED
        assert figures[name]["range"] == [figures[name]["ratio"]] * 2  # of one round


def test_gpu_py_gives_each_row_a_line_and_goes_on_after_a_failure(
    module, printed, data, work, forked_python, monkeypatch
):
    monkeypatch.setattr(sys, "executable", forked_python)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    main, rows = module("gpu").main, ["misspelt", "train_transformer_tiny"]
    options = "--minutes", 60, "--rows", *rows, "--set", *SHALLOW, "trainer.max_steps=2"
    device, failed, trained = printed(main, data, work, *options, status=1)
    assert device.keys() == {"device", "torch"} and [failed["row"], trained["row"]] == rows
    assert "invalid choice: 'misspelt'" in failed["failed"]
    assert trained.keys() == TRAINED | {"row", "row_seconds", "bleu", "test_bleu"}, trained
    assert trained["steps"] == 2
    _, *late = printed(main, data, work, "--minutes", 0, status=1)
    assert [each["row"] for each in late] == list(module("gpu").ROWS)
    assert {each["failed"] for each in late} == {"no time was left"}


@pytest.mark.parametrize(("name", "small"), [("transformer", SHALLOW), ("gru_two_way", NARROW[:1])])
def test_a_translator_is_timed_beside_torch_nn(row, name, small):
    figures = row(name, "--set", *small)
    assert figures.keys() == {"heedful", "torch.nn"} | UTILISATION
    assert_compared(figures, "heedful", "torch.nn")


def test_bert_is_timed_beside_transformers(row):
    figures = row("bert_mini_128")
    assert figures.keys() == {"heedful", "transformers"} | UTILISATION
    assert_compared(figures, "heedful", "transformers")


def test_the_step_is_timed_with_graphs_and_without(row):
    figures = row("graphs_gru", "--set", "model.width=24", "model.state_width=32")
    assert list(figures) == ["heedful", "eager"]
    assert_compared(figures, "heedful", "eager")


def test_both_searches_run_the_same_weights(row, trained):
    figures = row("search", "--model", trained("transformer") / "model")
    assert_compared(figures, "heedful", "ctranslate2")
    assert figures["heedful"]["bleu"] == pytest.approx(figures["ctranslate2"]["bleu"], abs=5)
    assert figures["heedful"]["bleu"] > 5


def test_bert_is_trained_from_raw_text(row):
    figures = row("train_bert_tiny", "--set", *NARROW)
    assert figures.keys() == TRAINED | {"mask_loss", "nsp_accuracy"} and figures["steps"] == 2


def test_half_precision_is_scored_beside_full(row, work, trained, pair_data):
    for name, folder in {"": trained("transformer"), "_data": pair_data}.items():
        shutil.rmtree(work / f"transformer_tiny{name}", ignore_errors=True)
        shutil.copytree(folder, work / f"transformer_tiny{name}")
    figures = row("half_precision", "--set", *NARROW)
    assert {score: list(each) for score, each in figures.items()} == {
        score: ["32-true", "bf16-mixed"] for score in ("bleu", "f1")
    }


def test_a_short_run_gives_its_time_and_its_bleu(row):
    figures = row("to_30_bleu", "--epochs", 0.5, "--set", *SHALLOW)
    assert figures["eole"] == []
    assert [list(each) for each in figures["heedful"]] == [["epochs", "seconds", "bleu"]]


@pytest.mark.parametrize("name", ["transformer", "gru_one_way", "gru_two_way"])
def test_the_peers_get_a_config_with_our_files_and_our_step(row, module, work, name):
    """They are not installed, so nothing is timed."""
    sides = {}

    def noted(given, *_):
        sides.update(given)
        return {"heedful": {"per_second": 1}}

    module("translation", compare=noted, flops_utilisation=lambda *_: {})
    row(name, "--eole", "eole", "--joeynmt", "joeynmt")
    peers = [each for each in module("translation").MODELS[name][1] if each != "torch"]
    assert list(sides) == ["heedful", *peers]
    if "eole" in peers:
        config = yaml.safe_load(sides["eole"].command[-1].read_text())
        files = config["src_vocab"], *config["data"]["train"].values()
        assert [len(Path(file).read_text().splitlines()) for file in files[1:]] == [100, 100]
        assert Path(files[0]).read_text().startswith("w4\nw5\n")
        assert config["training"]["batch_size"] * config["training"]["accum_count"][0] == 16
    if "joeynmt" in peers:
        config = yaml.safe_load((work / "joey.yaml").read_text())
        assert all(Path(f"{config['data'][split]}.de").is_file() for split in ("train", "dev"))
        assert config["training"]["batch_size"] * config["training"]["batch_multiplier"] == 16


def test_the_processor_time_of_a_process_is_read_from_outside(module):
    seconds = module("timing").processor_seconds
    before, found, after = os.times(), seconds(os.getpid()), os.times()
    assert before.user + before.system - 0.02 <= found <= after.user + after.system + 0.02

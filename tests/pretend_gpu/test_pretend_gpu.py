"""The commands through their CUDA branches, as an H100 in bf16 and as a T4 in fp16."""

import json
import re

import pytest
import torch
from safetensors.torch import load_file

CARDS = {"H100": ("9.0", "bf16-mixed"), "T4": ("7.5", "16-mixed")}
TRANSLATORS, TUNED = ["transformer", "gru"], ["classification", "regression", "squad", "tagging"]
TASKS = [*TRANSLATORS, "bert", *TUNED]
STEPS = "trainer.max_steps=4 log_every=4 batch_tokens=128 micro_batch_tokens=64 workers=0"
SCORE = re.compile(r'"score": ([^,}]+)')  # of an entity
# Where a hidden matrix moves by the sign of its gradient, rounding would hide a wrong one.
PLAIN = "optimizer=sgd optimizer.lr=0.05 model.dropout=0 average=0"


def succeeded(result):
    assert result["status"] == 0, f"{result['status']}\n{result['err']}"
    return result


def numbers_in(value):
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [number for part in parts for number in numbers_in(part)]
    return [value] if isinstance(value, float) else []


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    file = tmp_path_factory.mktemp("masked") / "masked.txt"
    file.write_text("The [MASK] sees my cat.\nWe [MASK].\n")
    return file


@pytest.fixture(scope="module")
def decided(heedful, pair_data, trained, tmp_path_factory):
    """As `trained`, but its translators tell the nouns apart, which begin as near ties."""
    runs = {model: tmp_path_factory.mktemp("decided") for model in TRANSLATORS}
    settings = "trainer.max_steps=300 batch_tokens=400 optimizer.lr=0.02 model.dropout=0"
    settings += " validate_every=300"
    for model, out in runs.items():
        heedful(
            "train", f"data={pair_data}", f"out={out}", *heedful.small(model), *settings.split()
        )
    return lambda model: runs.get(model) or trained(model)


@pytest.fixture(scope="module")
def commands(
    heedful, pair_data, instance_data, task_data, texts, task_texts, decided, tuned, masked
):
    """For a folder, by (what, task): commands that name no device."""

    def in_folder(out):
        made = {}
        for task in TASKS:
            own = {"transformer": pair_data, "gru": pair_data, "bert": instance_data}
            data, model = own.get(task) or task_data(task), task if task in own else "bert"
            run = decided(task) if task in own else tuned(task)
            train = ["train", f"data={data}", *heedful.small(model)[:-2], *STEPS.split()]
            made[f"train {task}"] = [*train, f"out={out / task}", "model.dropout=0.1"]
            made[f"plainly {task}"] = [*train, f"out={out / 'plain' / task}", *PLAIN.split()]
            made[f"evaluate {task}"] = ["evaluate", f"checkpoint={run}", f"data={data}"]
            if task in TRANSLATORS:
                made[f"plainly {task}"].append("+trainer.limit_val_batches=0")  # "train" searches
                made[f"use {task}"] = ["translate", f"checkpoint={run}", f"input={texts}/valid.en"]
            else:
                file = masked if task == "bert" else task_texts / f"{task}.valid"
                made[f"use {task}"] = ["predict", f"checkpoint={run}", f"input={file}"]
        return made

    return in_folder


@pytest.fixture(scope="module")
def on_cpu(heedful, commands, tmp_path_factory):
    out = tmp_path_factory.mktemp("cpu")
    outputs = {}
    for name, command in commands(out).items():
        if name.startswith("plainly"):
            heedful(*command, *heedful.small("gru")[-2:])
            heedful(*command, *heedful.small("gru")[-2:], "optimizer.lr=0", f"out={out}/{name}")
        elif not name.startswith("train"):
            outputs[name] = heedful(*command, "device=cpu")
    return out, outputs


@pytest.fixture(scope="module", params=CARDS)
def card(request, commands, run_on, tmp_path_factory):
    """What every command did. They share a process."""
    name, out = request.param, tmp_path_factory.mktemp("gpu")
    wanted, precision = commands(out), f"precision={CARDS[name][1]}"
    for task in TASKS:
        wanted[f"in half {task}"] = [*wanted[f"use {task}"], precision]
    for task in TRANSLATORS:
        wanted[f"eager {task}"] = [*wanted[f"use {task}"], "cuda_graphs=false"]
    wanted["in bf16"] = [*wanted["use gru"], "precision=bf16-mixed"]
    wanted["check"] = ["check", "steps=0"]
    return {"name": name, "out": out} | run_on(CARDS[name][0], wanted)


@pytest.mark.parametrize("task", TASKS)
def test_training_moves_the_weights_as_on_a_cpu(card, on_cpu, task):
    assert f"on 1 x cuda in {CARDS[card['name']][1]}" in succeeded(card[f"plainly {task}"])["err"]
    runs = card["out"] / "plain" / task, on_cpu[0] / "plain" / task, on_cpu[0] / f"plainly {task}"
    weights = (load_file(run / "model/model.safetensors") for run in runs)
    gpu, cpu, start = (torch.cat([each[k].flatten() for k in sorted(each)]) for each in weights)
    assert (gpu - cpu).norm() < 0.05 * (cpu - start).norm()


@pytest.mark.parametrize("task", TASKS)
def test_nothing_waits_for_the_device_between_log_steps(card, task):
    result = succeeded(card[f"train {task}"])
    assert [step["waits"] for step in result["steps"][1:-1]] == [{}] * 2
    assert ("_cudnn_rnn" in result["calls"]) == (task == "gru")
    assert not [place for place in result["misaligned"] if "cross_entropy" in place]
    assert ("_flash_attention_forward" in result["calls"]) == (
        card["name"] == "H100" and task != "gru"
    )


@pytest.mark.parametrize("task", TASKS)
def test_inference_gives_the_results_of_a_cpu(card, on_cpu, task):
    scores = succeeded(card[f"evaluate {task}"])["out"], on_cpu[1][f"evaluate {task}"]
    ours, theirs = (numbers_in(json.loads(each)) for each in scores)
    assert ours and ours == pytest.approx(theirs, rel=1e-3)
    expected = on_cpu[1][f"use {task}"].splitlines()
    for name, tolerance in ("use", 1e-4), ("in half", 0.05):
        found = succeeded(card[f"{name} {task}"])["out"].splitlines()
        assert len(found) == len(expected)
        if task in (*TRANSLATORS, "tagging"):
            pairs = zip(found, expected, strict=True)
            alike = [(a, b) for a, b in pairs if SCORE.sub("", a) == SCORE.sub("", b)]
            differing = len(found) - len(alike)
            assert differing <= (name == "in half") * len(found) // 3  # rounding flips near ties
            ours, theirs = (
                [float(score) for line in side for score in SCORE.findall(line)]
                for side in zip(*alike, strict=True)
            )
            assert ours == pytest.approx(theirs, rel=tolerance, abs=tolerance)
        else:
            ours, theirs = (numbers_in(list(map(json.loads, each))) for each in (found, expected))
            assert ours == pytest.approx(theirs, rel=tolerance, abs=tolerance)
    flash = card["name"] == "H100" and task != "gru"
    assert ("_flash_attention_forward" in card[f"in half {task}"]["calls"]) == flash


@pytest.mark.parametrize("task", TRANSLATORS)
def test_a_beam_step_waits_once(card, task):
    assert set(card[f"eager {task}"]["beam_steps"]) == {1}


@pytest.mark.parametrize("task", TRANSLATORS)
def test_a_recorded_search_finds_the_same_translations(card, task):
    recorded, eager = card[f"use {task}"], succeeded(card[f"eager {task}"])
    assert recorded["out"] == eager["out"] and recorded["calls"]["graph"] > 3
    assert "graph" not in eager["calls"]


def test_bf16_on_a_card_without_it_is_refused(card):
    refused = "Use precision=16-mixed" in card["in bf16"]["err"]
    assert (card["in bf16"]["status"], refused) == (
        (2, True) if card["name"] == "T4" else (0, False)
    )


def test_every_op_passes_its_check(card):
    out = succeeded(card["check"])["out"]
    assert "cuda:0" in out and "ok   GRU layer" in out and "ok   recorded search, GRU" in out

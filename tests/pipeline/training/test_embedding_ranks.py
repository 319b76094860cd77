"""An embedder's negatives are the whole step's, on any devices."""

import json

import pytest

PLAIN = "optimizer=sgd optimizer.lr=0.02 model.dropout=0 trainer.max_steps=6 validate_every=3"
LAYOUTS = {
    "2 ranks": "",
    "sharded": "trainer=fsdp micro_batch_tokens=100 trainer.activation_checkpointing=true",
}


@pytest.fixture(scope="module")
def train(heedful, texts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("triplets")
    english, german = ((texts / f"train.{x}").read_text().splitlines()[:60] for x in ("en", "de"))
    rows = ({"a": x, "b": german[n // 2], "c": german[n // 3]} for n, x in enumerate(english))
    (folder / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    settings = "task=embedding text=a text_pair=b negative=c valid_size=8 vocab_size=200"
    heedful("prepare", *settings.split(), f"input={folder}/in.jsonl", f"out={folder}/data")

    def command(out, settings):
        files = f"data={folder}/data", f"out={out}"
        return ["train", *files, *heedful.small("bert"), "batch_tokens=600", *settings.split()]

    return command


def test_ranks_and_micro_batches_end_with_the_same_weights(
    heedful, train, torchrun, outcome, tmp_path
):
    heedful(*train(tmp_path / "alone", PLAIN))
    heedful(*train(tmp_path / "four", f"{PLAIN} micro_batch_tokens=150"))
    commands = [train(tmp_path / k, f"{PLAIN} trainer.devices=2 {v}") for k, v in LAYOUTS.items()]
    assert torchrun.in_turn(2, commands) == [0, 0]
    alone = outcome(tmp_path / "alone")
    assert (
        max((alone.weights[f"network.{k}"] - v).abs().max() for k, v in alone.model.items()) > 1e-3
    )
    for name in "four", *LAYOUTS:
        outcome(tmp_path / name).assert_close(alone, 1e-5)


def test_a_run_that_is_made_longer_goes_on_exactly(heedful, train, outcome, tmp_path):
    level = "schedule=constant schedule.warmup=0 average=0 validate_every=2 micro_batch_tokens=300"
    for name, steps in ("whole", 4), ("resumed", 2), ("resumed", 4):
        heedful(*train(tmp_path / name, f"{level} trainer.max_steps={steps}"))
    outcome(tmp_path / "resumed").assert_identical(outcome(tmp_path / "whole"))

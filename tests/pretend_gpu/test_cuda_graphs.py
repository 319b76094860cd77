"""cuda_graphs=true on the pretend H100, where a replay is exact, and on a real GPU."""

import csv

import pytest
import torch
import yaml

STEPS = 20
RUN = f"cuda_graphs=true trainer.max_steps={STEPS} log_every={STEPS} batch_tokens=80 workers=0"
RUN += " model.dropout=0.1 +trainer.limit_val_batches=0"
NARROW = "model.width=16 model.feed_forward=16 model.heads=2"
MODELS = {
    "transformer": f"model=transformer_tiny {NARROW} model.encoder_layers=1 model.decoder_layers=1",
    "gru": "model=gru model.width=16 model.state_width=16",
    "lstm": "model=lstm model.width=16 model.state_width=8 model.attention=general",
    "bert": f"model=bert_tiny {NARROW} model.layers=1",
    "modern": f"model=modern_tiny {NARROW} model.layers=2 model.window=8",
}
# The data, the model, and settings. Each task, network and optimizer is among them.
CASES = {
    "muon": "pairs transformer optimizer=muon",
    "sgd, fp32": "pairs transformer optimizer=sgd optimizer.momentum=0.9 trainer.precision=32-true",
    "gru": "pairs gru optimizer=muon",
    "lstm": "pairs lstm optimizer=adamw",
    "accumulated": "instances bert optimizer=adamw micro_batch_tokens=40",
    "mixed": "instances modern optimizer=muon mix.more=${data} share.more=0.4",
    "frozen": "classification bert optimizer=sgd freeze=0",
    "regression": "regression modern optimizer=adamw",
    "multilabel": "multilabel bert optimizer=muon",
    "recomputed": "squad bert optimizer=adamw trainer.activation_checkpointing=true",
    "tagging": "tagging bert optimizer=sgd",
}
CARDS = [pytest.param("9.0", id="pretend"), pytest.param("real", marks=pytest.mark.cuda)]


def twisted(*twists):
    return f"+callbacks.counting.twists={list(twists)}"


@pytest.fixture(scope="module")
def train(heedful, pair_data, instance_data, task_data, task_texts, tmp_path_factory):
    folders = {"pairs": pair_data, "instances": instance_data}
    folders["multilabel"] = tmp_path_factory.mktemp("multilabel")
    reading = f"input={task_texts}/classification.train", f"vocabulary={task_texts}/vocab.txt"
    columns = "text=text", "label=animal", "labels=multiple", "max_length=9"  # some in windows
    heedful("prepare", "task=classification", *reading, *columns, f"out={folders['multilabel']}")

    def command(out, case, *more):
        name, model, *settings = CASES[case].split()
        data = folders.get(name) or task_data(name)
        settings = [each.replace("${data}", str(data)) for each in settings]
        run = *MODELS[model].split(), *RUN.split(), *settings, *more
        return ["train", f"data={data}", f"out={out}", *run]

    return command


class Runs:
    def __init__(self, out, results, is_real=False):
        self.out, self.results, self.is_real = out, results, is_real

    def __getitem__(self, name):
        result = self.results[name]
        assert result["status"] == 0, f"{result['status']}\n{result['err']}"
        return result

    def weights(self, name):
        """With their averages."""
        assert self[name]
        stored = torch.load(self.out / name / "checkpoints/last.ckpt", "cpu", weights_only=True)
        tensors = [*stored["state_dict"].values(), *stored["callbacks"]["Averaging"]["averages"]]
        return torch.cat([each.flatten() for each in tensors])

    def losses(self, name):
        assert self[name]
        rows = csv.DictReader((self.out / name / "metrics.csv").read_text().splitlines())
        return [float(row["train_loss"]) for row in rows]

    def agree(self, name, other):
        if not self.is_real:
            return torch.equal(self.weights(name), self.weights(other))
        # Real kernels add in no fixed order. The steps move the weights by about a fifth.
        return (self.weights(name) - self.weights(other)).norm() < 0.01 * self.weights(name).norm()


@pytest.fixture(scope="module", params=CARDS)
def runs(request, train, run_on, tmp_path_factory):
    out, commands = tmp_path_factory.mktemp("graphs"), {}

    def add(name, case, *more, folder=None):
        commands[name] = train(out / (folder or name), case, *more)

    for case in CASES:
        add(case, case)
        add(f"eager {case}", case, twisted("eager"))
    add("oversized", "tagging", twisted("oversized"))
    add("eager oversized", "tagging", twisted("oversized", "eager"))
    for twist in "frozen rate", "frozen length":
        add(twist, "frozen", twisted(twist))
    add("eager frozen length", "frozen", twisted("frozen length", "eager"))
    add("stopped", "muon", "+callbacks.counting.stop=7", folder="resumed")
    add("resumed", "muon")
    validating = "+trainer.limit_val_batches=1", "validate_every=10"
    add("validated", "muon", *validating)
    repeating = "one_batch=true", "optimizer.lr=0", "log_every=1", "trainer.max_steps=6"
    add("repeating", "frozen", *repeating)
    add("no dropout", "frozen", *repeating, "model.dropout=0")
    add("stopped again", "frozen", *repeating, "+callbacks.counting.stop=3", folder="repeated")
    add("repeated", "frozen", *repeating)
    return Runs(out, run_on(request.param, commands), is_real=request.param == "real")


@pytest.mark.parametrize("case", [*CASES, "oversized"])
def test_replayed_steps_give_the_eager_weights(runs, case):
    assert "as CUDA graphs" in runs[case]["err"] and runs.agree(case, f"eager {case}")
    assert yaml.safe_load((runs.out / case / "config.yaml").read_text())["cuda_graphs"] is True
    static = [step["static"] for step in runs[case]["steps"]]
    assert sum(static) >= STEPS // 2 and not (case == "oversized" and all(static[2:-1]))


@pytest.mark.parametrize("runs", ["9.0"], indirect=True, ids=["pretend"])
@pytest.mark.parametrize("case", CASES)
def test_a_replayed_step_makes_few_calls_and_never_waits(runs, case):
    """A recurrent network meets a few sizes, each of which is first recorded and then compared."""
    steps = runs[case]["steps"][2:-1]
    replayed = [step for step in steps if sum(step["calls"].values()) <= 10 and not step["waits"]]
    assert len(replayed) >= len(steps) - (4 if case in ("gru", "lstm") else 0)
    assert all(step["calls"]["graph"] >= 2 for step in replayed)


def test_a_frozen_rate_ends_the_run_at_its_first_replay(runs):
    result = runs.results["frozen rate"]
    assert (result["status"], len(result["steps"])) == (2, 2)
    assert "off the eager one" in result["err"] and "cuda_graphs=false" in result["err"]


@pytest.mark.parametrize("runs", ["9.0"], indirect=True, ids=["pretend"])
def test_a_frozen_length_shows(runs):
    caught = "off the eager one" in runs.results["frozen length"]["err"]
    assert runs["eager frozen length"]
    assert caught or not runs.agree("frozen length", "eager frozen length")


def test_a_stop_or_a_validation_between_replays_changes_nothing(runs):
    assert runs.results["stopped"]["status"] == 143
    assert runs.agree("resumed", "muon") and runs.agree("validated", "muon")
    if not runs.is_real:  # the graphs outlive a validation, whose search is replayed too
        steps, calls = runs["validated"]["steps"], runs["validated"]["calls"]
        assert sum(steps[10]["calls"].values()) <= 10 and calls["graph"] > 2 * STEPS + 10


def test_dropout_differs_between_replays_and_repeats_after_a_resume(runs):
    losses = runs.losses("repeating")
    assert len(set(losses)) == len(losses) == 6 and len(set(runs.losses("no dropout"))) == 1
    assert runs.results["stopped again"]["status"] == 143 and runs.losses("repeated") == losses


@pytest.mark.parametrize("card", CARDS)
def test_two_ranks_reduce_each_bucket_as_soon_as_the_replay_has_filled_it(
    train, run_on, tmp_path, card, monkeypatch
):
    """One rank may replay while the other records, or runs an oversized batch."""
    settings = "sgd, fp32", "model.dropout=0", "trainer.max_steps=10", "batch_tokens=200"
    twists = twisted("small buckets", "oversized")
    commands = {
        "two": train(tmp_path / "two", *settings, twists),
        "alone": train(tmp_path / "alone", *settings),
    }
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    results = run_on(card, {"two": commands["two"]}, ranks=2)
    runs = Runs(tmp_path, results | run_on(card, {"alone": commands["alone"]}))
    assert "on 2 x cuda" in runs["two"]["err"]
    torch.testing.assert_close(runs.weights("two"), runs.weights("alone"), atol=1e-5, rtol=0)
    if card == "real":
        return  # which counts no calls
    replayed = [step for step in runs["two"]["steps"][2:-1] if step["calls"].get("graph") == 2]
    assert replayed and all(step["early"] for step in replayed)
    assert all(step["calls"]["all_reduce"] == step["calls"]["wait_event"] > 1 for step in replayed)

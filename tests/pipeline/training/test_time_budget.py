"""minutes=, on a clock that only steps and scoring move."""

import time
from types import SimpleNamespace

import pytest

from heedful.pipeline.tasks.pretraining import PretrainingTask
from heedful.pipeline.tasks.translation import TranslationTask
from heedful.pipeline.training import time_budget


@pytest.fixture
def clock(monkeypatch):
    """A step takes 3 seconds, and scoring a token a twentieth of one."""
    clock = SimpleNamespace(start=time.monotonic(), passed=0.0)
    clock.monotonic = lambda: clock.start + clock.passed

    def slowed(name, seconds_for):
        def slow(task, batch, *arguments, usual=getattr(PretrainingTask, name), **options):  # noqa: B008
            clock.passed += seconds_for(batch)
            return usual(task, batch, *arguments, **options)

        monkeypatch.setattr(PretrainingTask, name, slow)

    slowed("losses", lambda batch: 3)
    slowed("eval_step", lambda batch: len(batch.inputs.tokens) / 20)
    monkeypatch.setattr(time_budget, "time", clock)
    return clock


def test_a_run_fits_its_minutes_and_equals_one_of_as_many_steps(
    heedful, instance_data, trained, outcome, clock, tmp_path
):
    def train(out, *settings):
        folders = f"data={instance_data}", f"out={tmp_path / out}", f"init={trained('bert')}"
        return "train", *folders, "batch_tokens=200", "validate_every=8", *settings

    stop = "+callbacks.x._target_=mishaps.Signal", "+callbacks.x.step=3"
    command = train("timed", "minutes=4")
    clock.start, clock.passed = time.monotonic(), 20  # for start-up
    assert heedful.attempt(*command, *stop).status == 143
    heedful(*command)
    assert 0.9 * 240 < clock.passed <= 240
    timed = outcome(tmp_path / "timed")
    heedful(*train("counted", f"trainer.max_steps={timed.step}"))
    timed.assert_identical(outcome(tmp_path / "counted"))

    assert "began without minutes=" in heedful.refuses(*train("counted", "minutes=9"))
    assert "not cut" in heedful.refuses(*train("timed", "minutes=2"))
    heedful(*train("timed", "minutes=5"))
    assert outcome(tmp_path / "timed").step == round(1.25 * timed.step)
    clock.start, clock.passed = time.monotonic(), 0
    heedful(*train("limited", "minutes=4", "trainer.max_steps=2"))
    assert outcome(tmp_path / "limited").step == 2
    assert "is too short" in heedful.attempt(*train("short", "minutes=0.5")).err


def test_minutes_replace_the_length_of_an_experiment(heedful, pair_data):
    command = "train", f"data={pair_data}", "out=x", "experiment=multi30k_gru", "--cfg", "job"
    assert "max_epochs: null" not in heedful(*command)
    assert "max_epochs: null" in heedful(*command, "minutes=5")


def test_the_batch_follows_the_length_that_fits(heedful, pair_data, clock, monkeypatch, tmp_path):
    """Here a step's time follows its tokens, and a run of under 5 epochs has half the batch."""
    usual, losses = TranslationTask.suggest, TranslationTask.losses

    def suggest(data, architecture, pretrained, epochs):
        batch_tokens = 256 if epochs and epochs < 5 else 512
        return usual(data, architecture, pretrained, epochs)._replace(batch_tokens=batch_tokens)

    def slow(task, batch):
        clock.passed += len(batch.labels) / 100
        return losses(task, batch)

    monkeypatch.setattr(TranslationTask, "suggest", staticmethod(suggest))
    monkeypatch.setattr(TranslationTask, "losses", slow)
    sizes = "model=gru", "model.width=8", "model.state_width=8"
    clock.start = time.monotonic()
    heedful("train", f"data={pair_data}", f"out={tmp_path}", *sizes, "minutes=2")
    assert "batch_tokens: 256\n" in (tmp_path / "config.yaml").read_text()
    assert 0.9 * 120 < clock.passed <= 120


def test_the_trial_of_a_size_that_is_too_slow_counts(
    heedful, pair_data, clock, monkeypatch, tmp_path
):
    losses, tried = TranslationTask.losses, set()

    def slow(task, batch):
        tried.add(layers := len(task.network.encoder))
        clock.passed += {2: 3, 4: 10}[layers]
        return losses(task, batch)

    sizes = {"transformer_micro": 0, "transformer_tiny": 1_000}
    monkeypatch.setattr(TranslationTask, "sizes", sizes)
    monkeypatch.setattr(TranslationTask, "losses", slow)
    clock.start = time.monotonic()
    heedful("train", f"data={pair_data}", f"out={tmp_path}", "batch_tokens=200", "minutes=3")
    assert tried == {2, 4}
    assert "encoder_layers: 2\n" in (tmp_path / "config.yaml").read_text()
    assert 0.9 * 180 < clock.passed <= 180

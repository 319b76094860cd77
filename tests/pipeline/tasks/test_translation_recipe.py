"""The settings that follow a corpus, a translator and the length of its run."""

import json
import math
from collections import Counter
from types import SimpleNamespace

import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st

from heedful import lightning_modules
from heedful.pipeline.networks.transformer import TransformerConfig
from heedful.pipeline.tasks.translation_recipe import from_scratch
from heedful.preprocessing.storage.prepared import PreparedFolder

SMALL = "model.width=16 model.heads=2 model.feed_forward=16 model.encoder_layers=1"
RUN = "model.decoder_layers=1 trainer.accelerator=cpu trainer.precision=32-true overwrite=true"
TOKENS, EPOCHS = st.integers(100, 10**10), st.floats(0.01, 100)


def transformer(width):
    layers = {"encoder_layers": 1, "decoder_layers": 1}
    return TransformerConfig(vocab_size=9, width=width, heads=1, feed_forward=1, **layers)


@pytest.fixture
def train(heedful, pair_data, tmp_path):
    def run(*settings):
        folders = f"data={pair_data}", f"out={tmp_path}"
        scores = json.loads(heedful("train", *folders, *SMALL.split(), *RUN.split(), *settings))
        return scores, yaml.safe_load((tmp_path / "config.yaml").read_text())

    return run


@given(TOKENS, EPOCHS, st.sampled_from([16, 128, 512]), st.integers(2, 9))
def test_each_setting_moves_the_way_that_it_should(tokens, epochs, width, times):
    usual = from_scratch(tokens, transformer(width), epochs)
    longer = from_scratch(tokens, transformer(width), times * epochs)
    larger = from_scratch(times * tokens, transformer(width), epochs)
    wider = from_scratch(tokens, transformer(times * width), epochs)
    assert all(each.batch_tokens >= usual.batch_tokens for each in (longer, larger, wider))
    assert 0 <= larger.dropout <= usual.dropout <= min(longer.dropout, wider.dropout) <= 0.3
    assert wider.lr <= usual.lr
    assert 1 <= longer.muon_factor <= usual.muon_factor <= 2
    assert 0.8 <= usual.muon_momentum <= longer.muon_momentum <= 0.95


@pytest.mark.parametrize("width, steps, dropout", [(512, 100_000, 0.1), (1_024, 300_000, 0.3)])
def test_the_runs_of_the_transformer_paper_get_about_its_settings(width, steps, dropout):
    tokens = 140_000_000  # WMT 2014, English to German
    suggestion = from_scratch(tokens, transformer(width), steps * 25_000 / tokens)
    assert suggestion.dropout == pytest.approx(dropout, abs=0.02)
    assert suggestion.batch_tokens == 32_768  # the power of two that is nearest to its 25,000


@pytest.mark.parametrize(
    "setting, lr", [("seed=0", 0.01), ("optimizer=adamw", 0.005), ("model.pre_norm=false", 0.005)]
)
def test_only_muon_with_pre_norm_gets_the_higher_rate_of_a_short_run(train, setting, lr):
    _, config = train("trainer.max_steps=1", setting)
    assert (config["optimizer"]["lr"], config["model"]["dropout"]) == (lr, 0)


@pytest.mark.parametrize(
    "settings, momentum, iterations",
    [
        ("batch_tokens=256", 0.8, 3),
        ("batch_tokens=257 model.pre_norm=false", 0.95, 5),
        ("batch_tokens=256 optimizer.momentum=0 optimizer.iterations=5", 0, 5),
    ],
)
def test_muon_follows_the_length_and_the_batch(train, tmp_path, settings, momentum, iterations):
    _, config = train("trainer.max_steps=1", *settings.split())
    checkpoint = torch.load(tmp_path / "checkpoints/last.ckpt", weights_only=True)
    for found in config["optimizer"], checkpoint["optimizer_states"][0]["param_groups"][0]:
        assert (found["momentum"], found["iterations"]) == (momentum, iterations)


@pytest.mark.parametrize(
    "settings, weight_decay",
    [
        ("optimizer.lr=0.02", 0.5),  # 1 / (0.02 * 20 steps * 5 epochs)
        ("optimizer.lr=0.001", 1),
        ("optimizer.lr=0.5", 0.1),
        ("optimizer.weight_decay=0", 0),
        ("model.dropout=0.2", 0.1),
        ("optimizer=adamw", 0.1),
        ("trainer.max_steps=1", 0.1),  # too short to learn a pair by heart
    ],
)
def test_weight_decay_rises_where_an_epoch_has_few_steps(
    train, pair_data, monkeypatch, settings, weight_decay
):
    monkeypatch.setattr("heedful.pipeline.tasks.translation_recipe.HARMLESS_EXPOSURE", 0.03)
    batch_tokens = PreparedFolder.open(pair_data).train.lengths.sum() // 20
    length = [] if "max_steps" in settings else ["trainer.max_steps=4"]
    _, config = train(f"batch_tokens={batch_tokens}", *length, settings)
    assert config["optimizer"]["weight_decay"] == weight_decay


@pytest.mark.parametrize(
    "width, batch_tokens, block", [(256, 2_048, 64), (256, 2_049, 0), (128, 256, 0)]
)
def test_a_wide_model_at_a_small_batch_gets_muon_in_strips(pair_data, width, batch_tokens, block):
    model = {"network": "transformer", "width": width, "heads": 2, "feed_forward": 8}
    model |= {"encoder_layers": 1, "decoder_layers": 1}
    module, _ = lightning_modules(pair_data, model=model, batch_tokens=batch_tokens)
    module.trainer = SimpleNamespace(estimated_stepping_batches=10)
    assert module.configure_optimizers()["optimizer"].param_groups[0]["block"] == block


def test_the_first_loss_is_near_the_entropy_of_the_targets(train, pair_data):
    data = PreparedFolder.open(pair_data)
    rows = data.train.values("target", range(len(data.train)))
    counts = Counter(token for row in rows for token in row[1:])
    entropy = -sum(n * math.log(n / counts.total()) for n in counts.values()) / counts.total()
    scores, _ = train("trainer.max_steps=1", "optimizer.lr=1e-9", "model.tied=false")
    assert entropy < scores["train_loss"] < entropy + 0.8 < math.log(len(data.vocabulary)) + 0.3

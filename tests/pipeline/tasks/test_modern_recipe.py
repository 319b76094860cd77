"""How the modern_* presets are pretrained."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
import yaml
from torch.testing import assert_close

from heedful import Predictor, lightning_modules
from heedful.pipeline.networks.modernbert import ModernBert, ModernBertConfig
from heedful.pipeline.ops.encoder_input import EncoderInput
from heedful.pipeline.ops.packed import Packed
from heedful.pipeline.tasks.pretraining import PretrainingExamples, PretrainingTask
from heedful.preprocessing.storage.prepared import PreparedFolder

SMALL = "model=modern_mini model.width=16 model.heads=2 model.feed_forward=16 model.layers=2"
RUN = "model.window=8 batch_tokens=2000 trainer.accelerator=cpu trainer.precision=32-true"


@pytest.fixture
def train(heedful, instance_data, tmp_path):
    def run(*settings):
        folders = f"data={instance_data}", f"out={tmp_path}/run", "overwrite=true"
        return json.loads(heedful("train", *folders, *SMALL.split(), *RUN.split(), *settings))

    return run


@pytest.mark.parametrize("epochs, batch_tokens", [(1, 2_048), (3, 4_096), (30, 8_192)])
def test_the_batch_follows_the_length_of_the_run(epochs, batch_tokens):
    data = SimpleNamespace(train=SimpleNamespace(token_count=27_000 * 128))
    config = ModernBertConfig(vocab_size=9, width=128, heads=2, feed_forward=8, layers=1)
    suggestion = PretrainingTask.suggest(data, SimpleNamespace(config=config), False, epochs)
    assert suggestion.batch_tokens == batch_tokens


def test_each_head_starts_by_looking_at_its_neighbour():
    torch.manual_seed(0)
    sizes = {"vocab_size": 99, "width": 256, "heads": 4, "feed_forward": 8, "layers": 2}
    network, weights = ModernBert(ModernBertConfig(**sizes, start="local")).eval(), []
    batch = Packed.from_lists([torch.randint(99, (60,)).tolist()])
    network(EncoderInput.of(batch, np.zeros(60)).recording(weights))
    for layer in weights:
        by_offset = torch.stack([layer.diagonal(n, 1, 2).mean(1) for n in range(-9, 10)])
        assert (by_offset.argmax(0) - 9).tolist() == [-1, 1, -2, 2]


@pytest.mark.parametrize(
    "settings, first",
    [((), 0.3), (("task.first_mask_share=0.5",), 0.5), (("task.fresh_masks=false",), 0.15)],
)
def test_masking_falls_to_the_share_of_the_data_and_validation_keeps_that(
    train, monkeypatch, settings, first
):
    shares, original = [], PretrainingExamples.train_batch

    def noting(self, indices, *arguments):
        batch = original(self, indices, *arguments)
        shares.append(len(batch.labels) / (len(batch.inputs.tokens) - 3 * len(indices)))
        assert self.counts(indices)[0] == pytest.approx(len(batch.labels), rel=0.06)
        return batch

    monkeypatch.setattr(PretrainingExamples, "train_batch", noting)
    train("trainer.max_steps=5", *settings)
    assert shares[:6] == pytest.approx(np.linspace(first, 0.15, 6), abs=0.02)


def test_it_starts_at_the_word_frequencies_and_is_exported_with_equal_logits(
    heedful, train, instance_data, tmp_path
):
    untrained = "trainer.max_steps=1", "optimizer.lr=1e-9"
    entropy = json.loads((instance_data / "report.json").read_text())["unigram_entropy"]
    assert train(*untrained, "model.start=paper")["train_loss"] > entropy + 0.4
    assert train(*untrained)["train_loss"] == pytest.approx(entropy, abs=0.15)

    assert "nsp_accuracy" not in train("trainer.max_steps=3")
    heedful("export", f"checkpoint={tmp_path}/run", "format=huggingface", f"out={tmp_path}/out")
    theirs = transformers.ModernBertForMaskedLM.from_pretrained(tmp_path / "out")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    text = "The small dog can see my [MASK] and we laugh."
    encoded = tokenizer(text, return_tensors="pt")
    best = theirs(**encoded).logits[encoded.input_ids == tokenizer.mask_token_id].softmax(1).topk(5)
    (fillers,) = Predictor.load(tmp_path / "run").predict([text])[0]["masks"]
    assert [each["token"] for each in fillers] == tokenizer.convert_ids_to_tokens(best.indices[0])
    assert_close(torch.tensor([[each["probability"] for each in fillers]]), best.values)


def test_no_token_sees_across_the_seam_of_a_random_pair(instance_data):
    task, _ = lightning_modules(instance_data, model="modern_tiny")
    for weight in task.parameters():  # some begin at zero
        torch.nn.init.normal_(weight, std=0.3)
    data = PreparedFolder.open(instance_data)
    examples = task.examples(data, data.train, seed=0)
    indices = np.arange(12)
    is_random = data.train.values("is_random_next", indices)
    segments = np.concatenate(data.train.values("segment_ids", indices))
    batch = examples.train_batch(indices, 0)
    other_b = batch.inputs.tokens.masked_fill(torch.from_numpy(segments == 1), 9)
    before, after = (
        task.network(batch.inputs._replace(tokens=tokens))[0]
        for tokens in (batch.inputs.tokens, other_b)
    )
    records = np.arange(12).repeat(data.train.lengths[indices])[batch.targets]
    in_a = segments[batch.targets] == 0
    is_same = ((before - after).abs().amax(1) < 1e-6).numpy()
    assert is_same[in_a].tolist() == np.array(is_random, bool)[records[in_a]].tolist()
    assert is_same[in_a].any() and not is_same[in_a].all()


@pytest.mark.parametrize(
    "first, second, length",
    [("bert_paper", "bert_paper_512", 512), ("modern_1024", "modern_8192", 8_192)],
)
def test_a_recipe_and_its_longer_context_run_at_a_small_size(
    heedful, texts, tmp_path, first, second, length
):
    small = "model.width=32", "model.heads=2", "model.feed_forward=32", "model.layers=1"
    for name, more, model in (first, [], small), (second, [f"vocabulary={tmp_path}/{first}"], ()):
        data, recipe = tmp_path / f"{name}-data", f"experiment={name}"
        heedful("prepare", recipe, f"input={texts}/documents.txt", f"out={data}", *more)
        run = "trainer.max_steps=1", "batch_tokens=512", "trainer.accelerator=cpu"
        heedful("train", recipe, f"data={data}", f"out={tmp_path / name}", *model, *run)
    config = yaml.safe_load((tmp_path / second / "config.yaml").read_text())
    assert (config["init"], config["model"]["width"]) == (str(tmp_path / first), 32)
    assert PreparedFolder.open(data).settings["max_length"] == length

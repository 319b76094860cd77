"""First embeddings from the counts of neighbours."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from torch.nn.functional import normalize
from torch.testing import assert_close

from heedful import lightning_modules
from heedful.pipeline.demo.grammar import NOUNS
from heedful.pipeline.tasks import neighbours
from heedful.pipeline.tasks.neighbours import records_to_count, start_from_neighbours
from heedful.preprocessing.storage.prepared import PreparedFolder

UNTRAINED = "trainer.max_steps=1", "optimizer.lr=1e-9", "trainer.accelerator=cpu"


def drawn(*shape):
    return 0.1 * torch.randn(shape, generator=torch.Generator().manual_seed(0))


def started(tokens, *shape):
    weight = drawn(*shape)
    start_from_neighbours(weight, np.array(tokens, np.int32))
    return weight


def cosines(weight):
    return normalize(weight) @ normalize(weight).T


def text_of_classes(classes, words, length):
    """Synthetic: the classes take turns, and each draws any of its words."""
    turns = np.arange(length) % classes
    return turns * words + np.random.default_rng(0).integers(words, size=length)


@pytest.mark.parametrize("width", [16, 200])
def test_tokens_with_the_same_neighbours_lie_closest(width):
    found = cosines(started(text_of_classes(5, 6, 20_000), 30, width))
    same = (torch.arange(30) // 6)[:, None] == torch.arange(30) // 6
    assert found[same].min() > found[~same].max()


def test_the_angles_are_those_of_a_full_singular_value_decomposition(monkeypatch):
    monkeypatch.setattr(neighbours, "RANDOM_SHARE", 0)
    monkeypatch.setattr(neighbours, "PASSES", 30)
    tokens = text_of_classes(5, 6, 3_000).tolist()
    counts = np.bincount(tokens) + 1
    chances, blocks = counts**0.75 / sum(counts**0.75), []
    for offset in -2, -1, 1, 2:
        places = [at for at in range(len(tokens)) if 0 <= at + offset < len(tokens)]
        seen = Counter((tokens[at], tokens[at + offset]) for at in places)
        table = np.array([[seen[word, other] for other in range(30)] for word in range(30)])
        blocks.append(np.log(1 + table / (np.outer(counts, chances) + 1)) / abs(offset) ** 0.5)
    u, s, _ = np.linalg.svd(np.hstack(blocks))
    exact = normalize(torch.tensor(u[:, :5] * s[:5] ** 0.5).float())
    assert_close(cosines(started(tokens, 30, 5)), cosines(exact - exact.mean(0)), atol=1e-3, rtol=0)


@given(st.lists(st.integers(0, 9), max_size=40), st.integers(10, 40), st.integers(1, 20))
def test_any_text_leaves_distinct_rows_of_the_same_deviation(tokens, size, width):
    weight = started(tokens, size, width)
    assert_close(weight.std(), drawn(size, width).std())
    assert len(weight.unique(dim=0)) == size


def test_a_large_corpus_is_sampled_from_end_to_end():
    class Split(SimpleNamespace):
        def __len__(self):
            return len(self.lengths)

    records = records_to_count(
        Split(lengths=np.full(1_000_000, 3_000, np.int32), token_count=3 * 10**9)
    )
    assert 3_900_000 < 3_000 * len(records) < 4_100_000
    assert records[-1] > 999_000


def likeness_of_nouns(weight, data):
    """Their mean cosine, which is near 0 among random vectors."""
    encode = PreparedFolder.open(data).vocabulary.tokenizer.encode
    pieces = [encode(noun.english, add_special_tokens=False).ids for noun in NOUNS]
    nouns = cosines((weight - weight.mean(0))[[ids[0] for ids in pieces if len(ids) == 1]])
    assert len(nouns) > 2
    return (nouns.sum() - len(nouns)) / (nouns.numel() - len(nouns))


@pytest.mark.parametrize(
    "model, setting, name, counted",
    [
        ("transformer_tiny", "model.tied=true", "embeddings.target.weight", True),
        ("transformer_tiny", "model.tied=false", "embeddings.source.weight", True),
        ("modern_tiny", "model.start=local", "bert.words.weight", True),
        ("modern_tiny", "model.start=paper", "bert.words.weight", False),
        ("bert_tiny", "model.start=local", "bert.words.weight", True),
        ("bert_tiny", "model.start=paper", "bert.words.weight", False),
    ],
)
def test_which_models_start_so(
    heedful, pair_data, instance_data, tmp_path, model, setting, name, counted
):
    data = pair_data if model == "transformer_tiny" else instance_data
    heedful("train", f"data={data}", f"out={tmp_path}", f"model={model}", setting, *UNTRAINED)
    weight = load_file(tmp_path / "model/model.safetensors")[name]
    assert (likeness_of_nouns(weight, data) > 0.2) == counted


def test_your_own_trainer_starts_so_unless_it_has_init(pair_data, trained):
    task, _ = lightning_modules(pair_data, model="transformer_tiny")
    assert likeness_of_nouns(task.network.embeddings.target.weight, pair_data) > 0.2

    init, name = trained("transformer"), "embeddings.target.weight"
    stored = load_file(init / "model/model.safetensors")[name]
    assert_close(lightning_modules(pair_data, init=init)[0].network.get_parameter(name), stored)

"""A text over max_length is read in windows, alike in training and in use."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from scipy.special import logsumexp, softmax

from heedful import Predictor, lightning_modules
from heedful.pipeline.inference.predictors.base import predictor_of
from heedful.pipeline.ops.filler import NO_FILLER, MeasuringFiller
from heedful.pipeline.training.step.step import Step
from heedful.preprocessing.readers.queries import Query
from heedful.preprocessing.storage.prepared import PreparedFolder

WORDS = ["the", "ant", "my", "bee", "and", "fly", "we", "laugh", "today"]


@pytest.mark.parametrize("outputs", [1, 3])
def test_a_published_model_pools_what_transformers_gives_for_each_window(their_bert, outputs):
    network, folder = their_bert("BertForSequenceClassification", num_labels=outputs)
    entries = (folder / "vocab.txt").read_text().split()
    words = np.random.default_rng(0).choice(WORDS, 61).tolist()
    # 46 tokens fit beside [CLS] and [SEP], and windows share a quarter of that.
    windows = [["[CLS]", *each, "[SEP]"] for each in (words[:36], words[25:])]
    with torch.no_grad():
        logits = network(torch.tensor([list(map(entries.index, each)) for each in windows])).logits
    _, found, _ = Predictor.load(folder).predict(["the ant", " ".join(words), "my bee"])
    if outputs == 1:
        assert found["value"] == pytest.approx(logits.mean().item(), abs=1e-5)
    else:
        expected = softmax(logsumexp(logits.numpy(), 0))
        assert list(found["probabilities"].values()) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("labels", ["classes", "real", "multiple"])
def test_training_gives_the_logits_of_predict(heedful, their_bert, tmp_path, labels):
    _, init = their_bert("BertForSequenceClassification")
    random = np.random.default_rng(0)
    sizes = (2, 3), (40, 2), (1, 1), (30, 55), (3, 20)
    pairs = [[" ".join(random.choice(WORDS, size)) for size in each] for each in sizes]
    rows = (f"{first}\t{second}\t{n % 2}\n" for n, (first, second) in enumerate(pairs))
    (tmp_path / "a.tsv").write_text("a\tb\tc\n" + "".join(rows))
    settings = f"text=a text_pair=b label=c labels={labels} max_length=16 valid_size=0".split()
    files = f"input={tmp_path}/a.tsv", f"vocabulary={init}", f"out={tmp_path}/data"
    heedful("prepare", "task=classification", *files, *settings)
    data = PreparedFolder.open(tmp_path / "data")
    task, _ = lightning_modules(data.path, init=init, dropout=0)
    expected = predictor_of(task.model).logits([Query(texts) for texts in pairs])

    examples, measuring = task.examples(data, data.train, 0), MeasuringFiller()
    examples.train_batch(np.arange(5), 0, measuring)
    for filler in NO_FILLER, measuring.static_filler(16):
        batch = examples.train_batch(np.arange(5), 0, filler)
        found = task.network.in_label_units(task.network(batch.inputs))
        torch.testing.assert_close(found[:5].double(), expected, atol=1e-5, rtol=0)
        task.losses(batch)[0].backward()
        assert all(each.grad.isfinite().all() for each in task.network.parameters())


@pytest.fixture
def tickets(heedful, task_texts, tmp_path):
    """One word of 200 decides."""
    random, rows = np.random.default_rng(0), []
    for number in range(40):
        words = random.choice(WORDS, 200).tolist()
        words[random.integers(200)] = label = ["tiny", "huge"][number % 2]
        rows.append(f"{' '.join(words)}\t{label}\n")
    (tmp_path / "a.tsv").write_text("text\tlabel\n" + "".join(rows))
    files = f"input={tmp_path}/a.tsv", f"vocabulary={task_texts}/vocab.txt", f"out={tmp_path}/data"
    heedful("prepare", "task=classification", *files, "text=text", "label=label", "valid_size=0")
    return PreparedFolder.open(tmp_path / "data")


def test_excerpts_hold_the_deciding_word_and_grow_into_whole_texts(tickets):
    task, _ = lightning_modules(tickets.path)
    examples, lengths = task.examples(tickets, tickets.train, 0), []
    for progress in 0, 0.4, 0.74, 0.75:
        batch = examples.at(progress).train_batch(np.arange(40), 0)
        rows = batch.inputs.tokens.view(40, -1)
        for row, label in zip(rows, batch.labels, strict=True):
            assert tickets.info["labels"][label] in tickets.vocabulary.tokens(row.tolist())
        alone = examples.at(progress).train_batch(np.array([7]), 0)  # as on another rank
        assert torch.equal(alone.inputs.tokens, rows[7])
        lengths.append(rows.size(1))
    assert lengths == sorted(set(lengths)) and (lengths[0], lengths[-1]) == (24, 202)


def test_a_step_counts_only_the_tokens_of_its_excerpts(heedful, tickets, tmp_path):
    run = f"data={tickets.path}", f"out={tmp_path}/run", *heedful.small("bert"), "batch_tokens=808"
    with patch.object(Step, "sum_gradients", autospec=True, side_effect=Step.sum_gradients) as spy:
        heedful("train", *run, "trainer.max_steps=2", "task.excerpts=0.5")
        counted = [call.args[1].tokens for call in spy.call_args_list]
    assert counted == [4 * 24, 4 * 202]

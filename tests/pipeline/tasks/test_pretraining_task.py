import json

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from torch.testing import assert_close

from heedful.pipeline.interchange.folder import load_model
from heedful.pipeline.interchange.huggingface_names import their_name
from heedful.pipeline.networks.bert import Bert, BertConfig
from heedful.pipeline.ops.encoder_input import EncoderInput
from heedful.pipeline.ops.filler import RoundingFiller
from heedful.pipeline.ops.packed import Packed
from heedful.pipeline.tasks.pretraining import PretrainingConfig, PretrainingTask
from heedful.preprocessing.storage.prepared import PreparedFolder


@pytest.fixture(scope="module")
def instances(heedful, texts, task_texts, tmp_path_factory):
    """Prepare documents with the vocabulary of `their_bert`."""

    def prepare(*settings):
        out = tmp_path_factory.mktemp("instances")
        files = f"input={texts}/documents.txt", f"vocabulary={task_texts}/vocab.txt", f"out={out}"
        heedful("prepare", "task=pretraining", *files, "max_length=40", *settings)
        return PreparedFolder.open(out)

    return prepare


def padded(split, indices):
    """The stored instances as transformers takes them."""
    rows = {name: split.values(name, indices) for name in split.schema.names}
    tokens = [torch.tensor(row) for row in rows["tokens"]]
    labels = [torch.full_like(row, -100) for row in tokens]
    for row, at, ids in zip(
        labels, rows["masked_lm_positions"], rows["masked_lm_labels"], strict=True
    ):
        row[at] = torch.tensor(ids)
    return {
        "input_ids": pad_sequence(tokens, True),
        "attention_mask": pad_sequence([torch.ones_like(row) for row in tokens], True),
        "token_type_ids": pad_sequence([torch.tensor(row) for row in rows["segment_ids"]], True),
        "labels": pad_sequence(labels, True, -100),
        "next_sentence_label": torch.tensor(rows["is_random_next"]).long(),
    }


def test_logits_losses_and_gradients_are_those_of_transformers(their_bert, instances):
    theirs, folder = their_bert("BertForPreTraining")
    data, task = instances(), PretrainingTask(load_model(folder))
    indices = np.argsort(data.train.lengths)[[0, -1, 3, 9, 20]]
    examples, inputs = task.examples(data, data.train, seed=0), padded(data.train, indices)
    batch, expected = examples.train_batch(indices, 0), theirs(**inputs)
    assert len(set(batch.inputs.sequences.lengths)) > 2

    states, pairs = task.network(batch.inputs)
    words = expected.prediction_logits[inputs["labels"] >= 0]
    assert_close(task.network.word_logits(states), words, atol=1e-4, rtol=0)
    assert_close(pairs, expected.seq_relationship_logits, atol=1e-5, rtol=0)

    losses = task.losses(batch)[0] / torch.tensor(examples.counts(indices))
    assert_close(losses[0], cross_entropy(words, inputs["labels"][inputs["labels"] >= 0]))
    assert_close(losses.sum(), expected.loss)
    losses.sum().backward()
    expected.loss.backward()
    for name, weight in task.network.named_parameters():
        assert_close(
            weight.grad,
            theirs.get_parameter(their_name(name, task.network)).grad,
            atol=1e-5,
            rtol=1e-3,
        )

    one_by_one = sum(task.losses(examples.train_batch(np.array([n]), 0))[0] for n in indices)
    assert_close(task.losses(batch)[0], one_by_one)


def test_the_scores_follow_from_the_logits_of_transformers(heedful, their_bert, instances):
    theirs, folder = their_bert("BertForPreTraining")
    data = instances("valid_size=10")
    theirs.cls.predictions.bias.data[data.vocabulary.encode(["the"])[0]] += (
        4  # to be right at times
    )
    theirs.save_pretrained(folder)
    inputs = padded(data.valid, np.arange(len(data.valid)))
    with torch.no_grad():
        expected = theirs(**inputs)
    targets, hidden = inputs["labels"] >= 0, inputs["input_ids"] == data.vocabulary.mask_id
    logits, labels = expected.prediction_logits, inputs["labels"]
    pairs_right = expected.seq_relationship_logits.argmax(1) == inputs["next_sentence_label"]
    scores = json.loads(heedful("evaluate", f"checkpoint={folder}", f"data={data.path}"))
    assert scores["mlm_accuracy"] > 0 and scores["mask_loss"] != scores["mlm_loss"]
    assert scores.pop("intervals").keys() == scores.keys()
    assert scores == pytest.approx(
        {
            "mlm_loss": cross_entropy(logits[targets], labels[targets]).item(),
            "mask_loss": cross_entropy(logits[hidden], labels[hidden]).item(),
            "mlm_accuracy": 100 * (logits.argmax(2) == labels)[targets].float().mean().item(),
            "nsp_accuracy": 100 * pairs_right.float().mean().item(),
            "loss": expected.loss.item(),
        },
        rel=1e-5,
    )
    singles = instances("next_sentence=false").path
    assert "nsp" not in heedful("evaluate", f"checkpoint={folder}", f"data={singles}")


def test_raw_text_is_scored_with_its_repeated_documents(heedful, trained, tmp_path):
    (tmp_path / "twice.txt").write_text(
        "The dog sees.\nWe laugh.\n\n" * 2
    )  # one would give no pair
    scores = heedful("evaluate", f"checkpoint={trained('bert')}", f"input={tmp_path}/twice.txt")
    assert "nsp_accuracy" in json.loads(scores)


@pytest.mark.parametrize("fresh", [True, False])
def test_later_epochs_get_fresh_masks_unless_told_not_to(their_bert, instances, fresh):
    model = load_model(their_bert("BertForPreTraining")[1])
    data, task = instances(), PretrainingTask(model, PretrainingConfig(fresh_masks=fresh))
    examples = task.examples(data, data.train, seed=0)
    first, second = (examples.train_batch(np.arange(9), n).targets.tolist() for n in (0, 1))
    assert (first != second) == fresh


def test_continuing_at_a_greater_length_keeps_the_weights_and_repeats_the_positions(
    heedful, their_bert, instances, tmp_path
):
    _, folder = their_bert("BertForMaskedLM", max_position_embeddings=16)
    run = f"data={instances().path}", f"init={folder}", f"out={tmp_path}/run"
    result = heedful.attempt(
        "train", *run, "trainer.max_steps=1", "optimizer.lr=0", "trainer.accelerator=cpu"
    )
    assert "with a new pooler and a new next-sentence head" in result.err
    before, after = (load_model(path).network.state_dict() for path in (folder, tmp_path / "run"))
    table = before.pop("bert.positions.weight")
    assert_close(after["bert.positions.weight"], torch.cat([table, table, table[:8]]))
    for name in before:
        if not name.startswith(("pooler", "next_sentence")):
            assert_close(after[name], before[name])


def small_bert(start):
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "width": 128, "heads": 4, "feed_forward": 16, "layers": 2}
    return Bert(BertConfig(**sizes, start=start)).eval()


@pytest.mark.parametrize("start", ["local", "paper"])
def test_only_the_local_start_has_each_head_looking_at_its_neighbour(start):
    bert, weights = small_bert(start), []
    packed = Packed.from_lists([torch.randint(50, (30,)).tolist()])
    bert(EncoderInput.of(packed, np.zeros(30, int)).recording(weights))
    inner = torch.arange(2, 28)
    for layer in weights:
        for head, offset in enumerate([-1, 1, -2, 2]):
            share = (layer[head, inner].argmax(1) == inner + offset).float().mean()
            assert share > 0.8 if start == "local" else share < 0.3


@pytest.mark.parametrize("rows", [None, np.array([17, 0, 17, 3])])
def test_the_filler_of_half_precision_reaches_no_real_token(rows):
    bert, packed = small_bert("local"), Packed.from_lists([range(5), range(9, 22), [7]])
    segments = np.zeros(19, int)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = bert(EncoderInput.of(packed, segments, rows, RoundingFiller()))[:19]
    assert_close(mixed, bert(EncoderInput.of(packed, segments, rows)), atol=0.03, rtol=0)

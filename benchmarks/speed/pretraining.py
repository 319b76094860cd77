"""BERT pretraining on English Wikipedia, beside transformers."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from timing import HERE, WARM_UP, Side, compare, heedful, run, share_of_peak, training
from torch import Tensor

from heedful.pipeline.ops.packed import pad
from heedful.pipeline.tasks.pretraining import Instances, PretrainingExamples
from heedful.preprocessing.instances.masking import Masker
from heedful.preprocessing.storage.prepared import PreparedFolder

VOCABULARY = 30_522
PEER_TOKENS = 1_024  # in one forward pass, the fastest power of two


class Size(NamedTuple):
    layers: int
    width: int
    step_tokens: int


SIZES = {"bert_mini": Size(4, 256, 4_096), "bert_base": Size(12, 768, 1_024)}


def padded(batch: Instances, length: int) -> dict[str, Tensor]:
    """In one shape, which a compiled peer needs. Nearly all instances fill it."""
    labels = torch.full_like(batch.segments, -100)
    labels[batch.targets] = batch.labels
    columns = torch.stack([batch.packed.tokens, batch.segments, labels], 1)
    rows, padding = pad(columns, batch.packed.lengths)
    filler = torch.tensor([0, 0, -100])
    rows[padding] = filler
    table = torch.cat([rows, filler.expand(len(rows), length - rows.size(1), 3)], 1)
    inputs = zip(("input_ids", "token_type_ids", "labels"), table.unbind(2), strict=True)
    return {name: column.contiguous() for name, column in inputs} | {
        "attention_mask": torch.arange(length) < torch.from_numpy(batch.packed.lengths)[:, None],
        "next_sentence_label": batch.is_random_next,
    }


def write_peer_batches(prepared: Path, length: int, steps: int, tokens: int, file: Path) -> None:
    data = PreparedFolder.open(prepared)
    examples = PretrainingExamples(data.train, Masker.of(data), 0, fresh_masks=False)
    shape = steps, tokens // PEER_TOKENS, PEER_TOKENS // length
    chosen = np.random.default_rng(0).choice(len(data.train), shape, replace=False)
    batches = [
        (
            int(data.train.lengths[step].sum()),
            [padded(examples.train_batch(records, 0), length) for records in step],
        )
        for step in chosen
    ]
    torch.save((len(data.vocabulary), batches), file)


def train(options: Namespace, model: str, length: int) -> dict[str, Any]:
    work, text = options.work, options.data / "wikipedia-en"
    prepared, batches = work / f"wikipedia_{length}", work / "batches.pt"
    sizes = f"vocab_size={VOCABULARY}", f"max_length={length}", "valid_size=0"
    run(heedful("prepare", "task=pretraining", f"input={text}", *sizes, f"out={prepared}"))
    layers, width, tokens = SIZES[model]
    write_peer_batches(prepared, length, options.steps, tokens, batches)
    settings = f"model={model}", "model.dropout=0.1", "optimizer=adamw", "optimizer.lr=0.0001"
    peer = [sys.executable, HERE / "transformers_peer.py", batches, layers, width]
    sides = {
        "heedful": training(
            prepared, work / "run", options.steps, *settings, f"batch_tokens={tokens}"
        ),
        "transformers": Side(peer),
    } | ({"compiled": Side([*peer, "compile"])} if options.compile else {})
    figures = compare(sides, options.rounds, WARM_UP)
    return figures | share_of_peak(figures["heedful"]["per_second"], prepared, work / "run")

"""BERT pretraining on English Wikipedia, beside transformers."""

from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from timing import (
    ON_GPU,
    WARM_UP,
    compare,
    flops_utilisation,
    our_sides,
    prepare,
    torch_peer,
)
from torch import Tensor

from heedful.pipeline.ops.packed import pad
from heedful.pipeline.tasks.pretraining import Instances, PretrainingExamples
from heedful.preprocessing.storage.prepared import PreparedFolder

VOCABULARY = 30_522
PEER_TOKENS = 32_768 if ON_GPU else 1_024  # in one forward pass; on a CPU the fastest power of two


class Size(NamedTuple):
    layers: int
    width: int
    step_tokens: int


SIZES = {
    "bert_mini": Size(4, 256, 32_768 if ON_GPU else 2_048),
    "bert_base": Size(12, 768, 32_768 if ON_GPU else 4_096),
}
SMALL = Size(1, 64, 1_024)


def padded(batch: Instances, length: int) -> dict[str, Tensor]:
    """In one shape, which a compiled peer needs. Nearly all instances fill it."""
    labels = torch.full_like(batch.inputs.segments, -100)
    labels[batch.targets] = batch.labels
    columns = torch.stack([batch.inputs.tokens, batch.inputs.segments, labels], 1)
    rows, padding = pad(columns, batch.inputs.sequences)
    filler = torch.tensor([0, 0, -100])
    rows[padding] = filler
    table = torch.cat([rows, filler.expand(len(rows), length - rows.size(1), 3)], 1)
    inputs = zip(("input_ids", "token_type_ids", "labels"), table.unbind(2), strict=True)
    return {name: column.contiguous() for name, column in inputs} | {
        "attention_mask": torch.arange(length) < (~padding).sum(1, keepdim=True),
        "next_sentence_label": batch.is_random_next,
    }


def write_peer_batches(prepared: Path, length: int, steps: int, size: Size, file: Path) -> None:
    data = PreparedFolder.open(prepared)
    examples = PretrainingExamples(data.train, data, 0, False, data.settings["mask_share"])
    shape = steps, size.step_tokens // PEER_TOKENS, PEER_TOKENS // length
    chosen = np.random.default_rng(0).choice(len(data.train), shape)
    batches = [
        (
            int(data.train.lengths[step].sum()),
            [padded(examples.train_batch(records, 0), length) for records in step],
        )
        for step in chosen
    ]
    torch.save(((len(data.vocabulary), size.layers, size.width), WARM_UP, batches), file)


def train(options: Namespace, model: str, length: int) -> dict[str, Any]:
    work, text = options.work, options.data / "wikipedia-en"
    prepared, batches = work / f"wikipedia_{length}", work / "batches.pt"
    sizes = f"vocab_size={VOCABULARY}", f"max_length={length}", "valid_size=0"
    prepare(prepared, "task=pretraining", f"input={text}", *sizes)
    layers, width, tokens = size = SMALL if options.small else SIZES[model]
    write_peer_batches(prepared, length, options.steps, size, batches)
    shape = {"layers": layers, "width": width, "heads": width // 64, "feed_forward": 4 * width}
    settings = [f"model={model}", *(f"model.{key}={value}" for key, value in shape.items())]
    settings += ["model.dropout=0.1", "optimizer.lr=0.0001", f"batch_tokens={tokens}"]
    peer = "transformers" if find_spec("transformers") else "torch_bert"
    sides = our_sides(options, prepared, *settings)
    if not options.no_peers:
        sides[peer] = torch_peer(batches, peer)
    if options.compile:
        sides["compiled"] = torch_peer(batches, peer, "compile")
    figures = compare(sides, options.rounds, WARM_UP)
    return figures | flops_utilisation(figures["heedful"]["per_second"], prepared, work / "run")

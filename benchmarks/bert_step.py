"""One BERT pretraining step, ours against transformers' BertForPreTraining, on one CPU thread.

    python benchmarks/bert_step.py TEXT [--layers 4 --width 256 --length 128]

Both sides take the same instances of TEXT in the same process, so with the same allocator
settings, and use dropout 0.1, clipping and fused AdamW. They take turns, and processor time counts.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import BertConfig, BertForPreTraining

from pipeline.commands.main import main
from pipeline.networks.packed import pad
from pipeline.tasks.pretraining import Instances, PretrainingTask
from pipeline.training.hardware import has_fast_bf16, tune_process
from pipeline.training.plan import Plan
from preprocessing.prepared import PreparedFolder

VOCABULARY, STEP_TOKENS, WARM_UP = 30_522, 4_096, 2


def padded(batch: Instances) -> dict[str, Tensor]:
    labels = torch.full_like(batch.segments, -100)
    labels[batch.targets] = batch.labels
    columns = torch.stack([batch.packed.tokens, batch.segments, labels], 1)
    table, padding = pad(columns, batch.packed.lengths)
    table[padding] = torch.tensor([0, 0, -100])
    inputs = zip(("input_ids", "token_type_ids", "labels"), table.unbind(2), strict=True)
    return {name: column.contiguous() for name, column in inputs} | {
        "attention_mask": ~padding,
        "next_sentence_label": batch.is_random_next,
    }


def stepper(network: nn.Module, bf16: bool) -> Callable[[Callable[[], Tensor]], float]:
    optimizer = torch.optim.AdamW(network.train().parameters(), 1e-4, fused=True)

    def seconds(loss: Callable[[], Tensor]) -> float:
        started = time.process_time()
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            value = loss()
        value.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        return time.process_time() - started

    return seconds


def compare(data: PreparedFolder, layers: int, width: int, rounds: int, bf16: bool) -> dict:
    size = {"layers": layers, "width": width, "heads": width // 64, "feed_forward": 4 * width}
    preset = size | {"network": "bert", "max_positions": 512, "segment_types": 2, "dropout": 0.1}
    architecture = PretrainingTask.architecture(data, preset)
    ours = PretrainingTask(PretrainingTask.new_model(data, architecture, None))
    peer = BertForPreTraining(
        BertConfig(
            vocab_size=len(data.vocabulary),
            hidden_size=width,
            num_hidden_layers=layers,
            num_attention_heads=width // 64,
            intermediate_size=4 * width,
            attn_implementation="sdpa",
        )
    )
    our_step, peer_step = stepper(ours, bf16), stepper(peer, bf16)
    examples, plan = ours.examples(data, data.train, 0), Plan(data.train.lengths, STEP_TOKENS, 0)

    def speeds(step: int) -> tuple[float, float]:
        records = plan.records(step)
        batch, counts = examples.to_train(records, 0), torch.tensor(examples.counts(records))
        inputs, tokens = padded(batch), len(batch.packed.tokens)
        return (
            tokens / our_step(lambda: (ours.losses(batch)[0] / counts).sum()),
            tokens / peer_step(lambda: peer(**inputs).loss),
        )

    timed = [speeds(step) for step in range(WARM_UP + rounds)][WARM_UP:]
    ratios = [mine / theirs for mine, theirs in timed]
    return {
        "precision": "bf16" if bf16 else "fp32",
        "vocabulary": len(data.vocabulary),
        "tokens_per_second": round(statistics.median(mine for mine, _ in timed)),
        "peer_tokens_per_second": round(statistics.median(theirs for _, theirs in timed)),
        "ratio": round(statistics.median(ratios), 2),
        "range": [round(min(ratios), 2), round(max(ratios), 2)],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("text")
    for name, default in {"layers": 4, "width": 256, "length": 128, "rounds": 7}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    tune_process()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as work:
        out = Path(work, "data")
        sizes = f"vocab_size={VOCABULARY}", f"max_length={given.length}"
        with redirect_stdout(StringIO()):
            status = main(
                ["prepare", "task=pretraining", f"input={given.text}", *sizes, f"out={out}"]
            )
        if status:
            raise SystemExit(status)
        for bf16 in [False, True] if has_fast_bf16("cpu") else [False]:
            result = compare(
                PreparedFolder.open(out), given.layers, given.width, given.rounds, bf16
            )
            print(json.dumps(result), flush=True)

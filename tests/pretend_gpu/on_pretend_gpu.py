"""python on_pretend_gpu.py CAPABILITY COMMANDS: run each, and print what it did as JSON.

The capability `real` takes the machine's own GPU, on which nothing is counted. Ranks share it
through gloo, since NCCL wants one for each.
"""

import json
import os
import signal
import sys
import traceback
from collections import Counter
from contextlib import ExitStack, nullcontext, redirect_stderr, redirect_stdout
from io import StringIO
from types import SimpleNamespace
from unittest.mock import patch

import torch
from pretend_cuda import over_gloo, pretend_cuda
from pytorch_lightning import Callback

from heedful.pipeline.commands.main import main
from heedful.pipeline.inference.search import beam_steps as search_steps
from heedful.pipeline.ops.filler import DoesNotFit, StaticFiller
from heedful.pipeline.training import run
from heedful.pipeline.training.saving import finishing
from heedful.pipeline.training.step import gradients
from heedful.pipeline.training.step.step import Step


class Counting(Callback):
    """Notes what each step does, up to the start of the next, and makes the `twists` happen."""

    def __init__(self, twists=(), stop=None):
        self.twists, self.stop = twists, stop
        if "small buckets" in twists:
            patches.enter_context(patch.object(gradients, "BUCKET_SIZE", 4_000))
        if "oversized" in twists:
            patches.enter_context(patch.object(StaticFiller, "added", sometimes_too_small))

    def on_train_start(self, trainer, task):
        (step,) = (each for each in trainer.callbacks if isinstance(each, Step))
        if not trainer.limit_val_batches:  # nor the final scores and pictures, which take longest
            patches.enter_context(patch.object(run, "evaluations_of", lambda *_: {}))
            patches.enter_context(patch.object(finishing, "draw_curves", lambda *_: None))
        if "eager" in self.twists:  # the same functions on the same batches
            step._graphs = None
        if "frozen rate" in self.twists:
            step._lr_on_device = SimpleNamespace(fill_=float)
        if "frozen length" in self.twists:
            usual = task.losses
            task.losses = lambda batch: [each * (100 / self.tokens) for each in usual(batch)]
        for number, bucket in enumerate(step._gradients._buckets):
            if hasattr(bucket.finished, "on_record"):
                bucket.finished.on_record = lambda b=bucket, n=number: self.keep(b, n, step)

    def keep(self, bucket, number, step):
        """For the all-reduce, as if it began at once."""
        bucket.finished.kept = bucket.flat.held.clone()
        if number == 0:
            steps[-1]["early"] = not step._gradients._buckets[-1].flat.held.any().item()

    def on_train_batch_start(self, trainer, task, batch, _):
        if steps:
            steps[-1]["waits"] = gpu.syncs - self.waits
        steps.append({"static": all(each.signature for each in batch.micro_batches)})
        self.waits, self.calls = gpu.syncs.copy(), gpu.calls + gpu.uploads
        self.tokens = batch.tokens
        if trainer.global_step + 1 == self.stop:
            os.kill(os.getpid(), signal.SIGTERM)

    def on_train_batch_end(self, *_):
        steps[-1]["calls"] = gpu.calls + gpu.uploads - self.calls


def sometimes_too_small(filler, batch, side="tokens", added=StaticFiller.added):
    if len(batch.tokens) % 7 == 0:
        raise DoesNotFit
    return added(filler, batch, side)


def counting_top_k(totals, *arguments, top_k=search_steps.top_k):
    """Notes the waits from one beam step to the next. The first has a single hypothesis."""
    if totals.size(1) > 1:
        beam_steps.append(gpu.syncs.total() - counting_top_k.waits)
    counting_top_k.waits = gpu.syncs.total()
    return top_k(totals, *arguments)


def card():
    if sys.argv[1] == "real":
        patches.enter_context(patch("torch.distributed.init_process_group", over_gloo))
        names = "calls", "syncs", "uploads", "misaligned"
        return nullcontext(SimpleNamespace(**{name: Counter() for name in names}))
    patches.enter_context(patch.object(torch, "compile", lambda f, **_: f))  # Dynamo cannot trace
    return pretend_cuda(tuple(map(int, sys.argv[1].split("."))))


results = {}
for name, command in json.loads(sys.argv[2]).items():
    steps, beam_steps = [], []
    with (
        ExitStack() as patches,
        card() as gpu,
        patch.object(search_steps, "top_k", counting_top_k),
        redirect_stdout(StringIO()) as out,
        redirect_stderr(StringIO()) as err,
    ):
        if command[0] == "train":
            command = ["train", "+callbacks.counting._target_=__main__.Counting", *command[1:]]
        try:
            status = main(command)
        except Exception:
            status = traceback.format_exc()
    results[name] = {"status": status, "out": out.getvalue(), "err": err.getvalue()}
    results[name] |= {"steps": steps, "beam_steps": beam_steps}
    results[name] |= {"calls": gpu.calls, "misaligned": gpu.misaligned}
print(json.dumps(results))

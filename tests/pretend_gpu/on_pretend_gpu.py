"""python on_pretend_gpu.py CAPABILITY COMMANDS: run each, and print what it did as JSON."""

import json
import sys
import traceback
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from unittest.mock import patch

from pretend_cuda import pretend_cuda
from pytorch_lightning import Callback

import heedful.pipeline.training.run  # noqa: F401  Lightning must load before torch.cuda is patched.
from heedful.pipeline.commands.main import main


class Counting(Callback):
    """A step runs from the end of the last, so it includes moving its batch and our callbacks."""

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step > len(steps):
            steps.append(self.step | {"waits": dict(gpu.syncs - self.waits)})
        if trainer.global_step == len(steps) and not getattr(self, "begun", 0) > len(steps):
            self.begun, self.waits = len(steps) + 1, gpu.syncs.copy()
        self.calls, self.uploads, self.first = gpu.calls.copy(), gpu.uploads.total(), len(gpu.trace)

    def on_after_backward(self, *_):
        self.step = {
            "calls": dict(gpu.calls - self.calls),
            "uploads": gpu.uploads.total() - self.uploads,
        }
        self.step["trace"] = gpu.trace[self.first :]

    def on_before_optimizer_step(self, *_):
        self.first = len(gpu.trace)

    def on_before_zero_grad(self, *_):
        pass

    def on_train_batch_end(self, *_):
        optimizer = [
            call for call in gpu.trace[self.first :] if "_foreach" in call or "_fused" in call
        ]
        self.step["optimizer"] = optimizer


results = {}
for name, command in json.loads(sys.argv[2]).items():
    steps, decoded = [], []
    with (
        pretend_cuda(tuple(map(int, sys.argv[1].split(".")))) as gpu,
        patch("torch.compile", lambda function, **_: function),  # Dynamo cannot trace these tensors
        redirect_stdout(StringIO()) as out,
        redirect_stderr(StringIO()) as err,
    ):
        counting = ["+callbacks.counting._target_=__main__.Counting"] * (command[0] == "train")
        try:
            status = main([*command, *counting])
        except Exception:
            status = traceback.format_exc()
    results[name] = {"status": status, "out": out.getvalue(), "err": err.getvalue(), "steps": steps}
    results[name] |= {"calls": gpu.calls, "waits": gpu.syncs, "misaligned": gpu.misaligned}
print(json.dumps(results))

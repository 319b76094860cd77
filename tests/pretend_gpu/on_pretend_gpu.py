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
from heedful.pipeline.inference import search


class Counting(Callback):
    """Notes what each micro-batch does. Its waits count up to the start of the next."""

    def on_train_batch_start(self, trainer, *_):
        if batches:
            batches[-1]["waits"] = gpu.syncs - self.waits
        batches.append({"step": trainer.global_step})
        self.waits, self.calls = gpu.syncs.copy(), gpu.calls.total()
        self.uploads, gpu.trace = gpu.uploads.total(), []

    def on_after_backward(self, *_):
        # Lightning clears the gradients between the two passes, which is outside of their graphs.
        trace = [call for call in gpu.trace if call[0] != "_foreach_zero_"]
        batches[-1] |= {
            "calls": gpu.calls.total() - self.calls,
            "uploads": gpu.uploads.total() - self.uploads,
            "trace": hash(str(trace)),
        }

    def on_train_batch_end(self, *_):
        batches[-1]["with_optimizer"] = gpu.calls.total() - self.calls


def counting_top_k(totals, *arguments, top_k=search.top_k):
    """Notes the waits from one beam step to the next. The first has a single hypothesis."""
    if totals.size(1) > 1:
        beam_steps.append(gpu.syncs.total() - counting_top_k.waits)
    counting_top_k.waits = gpu.syncs.total()
    return top_k(totals, *arguments)


results = {}
for name, command in json.loads(sys.argv[2]).items():
    batches, beam_steps = [], []
    with (
        pretend_cuda(tuple(map(int, sys.argv[1].split(".")))) as gpu,
        patch("torch.compile", lambda function, **_: function),  # Dynamo cannot trace these tensors
        patch.object(search, "top_k", counting_top_k),
        redirect_stdout(StringIO()) as out,
        redirect_stderr(StringIO()) as err,
    ):
        counting = ["+callbacks.counting._target_=__main__.Counting"] * (command[0] == "train")
        try:
            status = main([*command, *counting])
        except Exception:
            status = traceback.format_exc()
    results[name] = {"status": status, "out": out.getvalue(), "err": err.getvalue()}
    results[name] |= {"batches": batches, "beam_steps": beam_steps}
    results[name] |= {"calls": gpu.calls, "misaligned": gpu.misaligned}
print(json.dumps(results))

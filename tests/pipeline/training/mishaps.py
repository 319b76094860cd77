"""Callbacks that make something happen at a step."""

import atexit
import os
import signal
import subprocess
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
import torch.distributed as dist
from pytorch_lightning import Callback

from heedful.pipeline.ops import newton_schulz
from heedful.pipeline.training.data.loaders import RunData


class Signal(Callback):
    """The last rank gets the signal, during the step. With `marker`, only the first time."""

    def __init__(self, step, name="SIGTERM", marker=None, group=False):
        self.send = os.killpg if group else os.kill  # the process must lead its group
        self.step, self.number, self.marker = step, getattr(signal, name), marker and Path(marker)

    def on_train_batch_start(self, trainer, *_):
        due = trainer.global_step + 1 == self.step and trainer.global_rank == trainer.world_size - 1
        if due and not (self.marker and self.marker.exists()):
            if self.marker:
                self.marker.touch()
            self.send(os.getpid(), self.number)


class SlurmSignal(Signal):
    """SLURM itself sends the signal to every task, as it does before the time limit."""

    def __init__(self, step, marker, name="SIGUSR1"):
        super().__init__(step, name, marker)

        def send(*_):
            subprocess.run(["scancel", f"--signal={name}", os.environ["SLURM_JOB_ID"]], check=True)
            time.sleep(1)

        self.send = send


class Fault(Callback):
    def __init__(self, step, kind):
        self.step, self.kind = step, kind
        if kind == "alone":
            atexit.register(time.sleep, 200)

    def on_train_batch_start(self, trainer, task, *_):
        if trainer.global_step + 1 != self.step:
            return
        if self.kind == "alone" and trainer.global_rank:
            time.sleep(200)
        elif self.kind == "alone":
            raise MemoryError
        elif self.kind == "memory":
            torch.empty(1 << 60, dtype=torch.uint8)
        elif self.kind == "divergence":
            next(task.parameters()).data.fill_(torch.nan)
        elif self.kind == "move":
            Path(trainer.default_root_dir).rename(f"{trainer.default_root_dir}-moved")
        elif self.kind == "disk":
            save = torch.save

            def save_once_to_a_full_disk(checkpoint, file):
                torch.save = save
                with Path("/dev/full").open("wb") as full:
                    save(checkpoint, full)

            torch.save = save_once_to_a_full_disk


class Hooks(Callback):
    def __init__(self):
        self.seen = []

    def on_after_backward(self, trainer, task):
        self.seen.append(bool(next(task.parameters()).grad.any()))

    def on_before_optimizer_step(self, trainer, task, optimizer):
        self.on_after_backward(trainer, task)

    def on_train_end(self, trainer, task):
        assert self.seen == [True] * 4  # in two steps


class Traffic(Callback):
    """Writes how often gradients were reduced, and the share of the state that this rank holds."""

    def __init__(self, path):
        self.path, self.reductions, self.patches = Path(path), 0, ExitStack()

    def on_train_start(self, trainer, task):
        def noting(collective, is_counted):
            def noted(*arguments, **options):
                self.reductions += is_counted(arguments or [*options.values()])
                return collective(*arguments, **options)

            return noted

        module = torch.distributed.fsdp._fully_shard._fsdp_param_group
        first = next(task.parameters())
        of_shards = noting(
            module.foreach_reduce, lambda given: any(p.sharded_param is first for p in given[0])
        )
        of_buckets = noting(dist.all_reduce, lambda given: given[0].numel() > first.numel())
        self.patches.enter_context(patch.object(module, "foreach_reduce", of_shards))
        self.patches.enter_context(patch.object(dist, "all_reduce", of_buckets))

    def on_train_end(self, trainer, task):
        self.patches.close()
        state = [value for each in trainer.optimizers[0].state.values() for value in each.values()]
        tensors = [*task.parameters(), *state]
        held = sum(getattr(each, "_local_tensor", each).numel() for each in tensors)
        if trainer.is_global_zero:
            share = held / sum(each.numel() for each in tensors)
            self.path.write_text(f"{self.reductions} {share}")


class Waits(Callback):
    """Writes the steps in which this rank waited for the others, gradients aside."""

    def __init__(self, path):
        self.path, self.steps, self.patches = Path(path), set(), ExitStack()

    def on_train_start(self, trainer, task):
        def noting(collective):
            def noted(*arguments, **options):
                if not options.get("async_op"):
                    self.steps.add(trainer.global_step)
                return collective(*arguments, **options)

            return noted

        for name in ["all_reduce", "all_gather", "barrier", "broadcast", "broadcast_object_list"]:
            self.patches.enter_context(patch.object(dist, name, noting(getattr(dist, name))))

    def on_train_end(self, trainer, task):
        self.patches.close()
        if trainer.is_global_zero:
            self.path.write_text(" ".join(map(str, sorted(self.steps))))


class UnequalMemory(Callback):
    """Each further rank has room for a third as many tokens."""

    def __init__(self):
        def setup(data, stage, usual=RunData.setup):
            data.room = lambda device: 60 // 3 ** dist.get_rank()
            usual(data, stage)

        self.patches = ExitStack()
        self.patches.enter_context(patch.object(RunData, "setup", setup))

    def on_train_start(self, trainer, task):
        self.patches.close()
        assert trainer.datamodule.accumulation == 3


class CompiledGraphs(Callback):
    """Runs traced graphs as they are, as generating kernels takes minutes, and counts them."""

    def __init__(self, expected=None):
        self.expected, self.made, self.patches = expected, [], ExitStack()
        torch._dynamo.reset()
        tracing = partial(torch.compile, backend=lambda graph, _: self.made.append(0) or graph)
        self.patches.enter_context(patch.object(torch, "compile", tracing))

    def on_train_end(self, trainer, task):
        self.patches.close()
        assert len(self.made) == self.expected if self.expected else self.made, len(self.made)


class MuonInFp32(Callback):
    """bf16 would blow up the last-bit differences between two layouts."""

    def __init__(self):
        newton_schulz.has_fast_bf16 = lambda device: False

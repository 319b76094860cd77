"""Callbacks that make something happen at a step."""

import os
import signal
from pathlib import Path

import torch
from pytorch_lightning import Callback

from heedful.pipeline.training import optimizers


class Signal(Callback):
    """The last rank alone gets the signal, during the step. With `marker`, only the first time."""

    def __init__(self, step, name="SIGTERM", marker=None):
        self.step, self.number, self.marker = step, getattr(signal, name), marker and Path(marker)

    def on_train_batch_start(self, trainer, *_):
        due = trainer.global_step + 1 == self.step and trainer.global_rank == trainer.world_size - 1
        if due and not (self.marker and self.marker.exists()):
            if self.marker:
                self.marker.touch()
            os.kill(os.getpid(), self.number)


class Fault(Callback):
    def __init__(self, step, kind):
        self.step, self.kind = step, kind

    def on_train_batch_start(self, trainer, task, *_):
        if trainer.global_step + 1 != self.step:
            return
        if self.kind == "memory":
            torch.empty(1 << 60, dtype=torch.uint8)
        elif self.kind == "divergence":
            next(task.parameters()).data.fill_(torch.nan)
        elif self.kind == "disk":
            save = torch.save

            def save_once_to_a_full_disk(checkpoint, file):
                torch.save = save
                with Path("/dev/full").open("wb") as full:
                    save(checkpoint, full)

            torch.save = save_once_to_a_full_disk


class Traffic(Callback):
    """Writes how often gradients were reduced, and the share of the state that this rank holds."""

    def __init__(self, path):
        self.path, self.reductions = Path(path), 0

    def on_after_backward(self, trainer, task):
        gradient = next(task.parameters()).grad
        if hasattr(gradient, "to_local"):  # FSDP sets a gradient only as it reduces
            self.reductions += 1
        elif gradient is not None:
            self.reductions += torch.equal(*task.all_gather(gradient))

    def on_train_end(self, trainer, task):
        state = [value for each in trainer.optimizers[0].state.values() for value in each.values()]
        tensors = [*task.parameters(), *state]
        held = sum(getattr(each, "_local_tensor", each).numel() for each in tensors)
        if trainer.is_global_zero:
            share = held / sum(each.numel() for each in tensors)
            self.path.write_text(f"{self.reductions} {share}")


class MuonInFp32(Callback):
    """bf16 would blow up the last-bit differences between two layouts."""

    def __init__(self):
        optimizers.has_fast_bf16 = lambda device: False

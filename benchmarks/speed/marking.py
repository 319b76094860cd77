"""The callback that makes `heedful train` print a mark after each step."""

from typing import Any

import torch
from pytorch_lightning import Callback


class Marking(Callback):
    def __init__(self, warm_up: int) -> None:
        self.warm_up, self.step = warm_up, 0

    def on_train_batch_end(self, trainer: Any, task: Any, *_: Any, **__: Any) -> None:
        if trainer.global_step > self.step:
            if task.on_gpu and trainer.global_step in (self.warm_up, trainer.max_steps):
                torch.cuda.synchronize()  # only these two marks are timed
            plan = trainer.datamodule.plan
            print(f"mark {plan.lengths[plan.records(self.step)].sum()}", flush=True)
            self.step = trainer.global_step

"""How many micro-batches make a step. All ranks must agree, whatever their memory."""

import math

import torch
import torch.distributed as dist
from pytorch_lightning import Callback, LightningModule, Trainer

from heedful.pipeline.tasks.base import Task
from heedful.pipeline.training.data import RunData

BYTES_FOR_A_PARAMETER = 24  # itself, its gradient, the optimizer's state, its average, and casts
RESERVED_BYTES = 2**31  # for the loss's chunk of logits, and the allocator's slack
FEWEST_TOKENS = 512


class Accumulation(Callback):
    def __init__(self, task: Task, data: RunData, batch_tokens: int, most: int | None) -> None:
        """`most` is the tokens of one forward pass. None asks the GPU."""
        self.task, self.data, self.batch_tokens, self.most = task, data, batch_tokens, most
        self.tokens = batch_tokens  # of a micro-batch

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        most = self.most or self._fitting(trainer.strategy.root_device)
        if trainer.world_size > 1:
            ours = torch.tensor(most, device=trainer.strategy.root_device)
            dist.all_reduce(ours, dist.ReduceOp.MIN)
            most = int(ours)
        share = min(self.batch_tokens, self.data.plan.tokens) / trainer.world_size
        trainer.accumulate_grad_batches = math.ceil(share / most)
        self.tokens = math.ceil(share / trainer.accumulate_grad_batches)

    def _fitting(self, device: torch.device) -> int:
        """A cautious estimate."""
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free = torch.cuda.mem_get_info(device)[0] + unused - RESERVED_BYTES
        free -= BYTES_FOR_A_PARAMETER * sum(weight.numel() for weight in self.task.parameters())
        for_a_token = self.task.model.architecture.config.activation_bytes
        return max(FEWEST_TOKENS, int(free / for_a_token / self.data.train.expansion))

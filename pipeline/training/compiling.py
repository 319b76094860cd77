"""compile=true: the whole forward pass and loss as one graph, on batches of one shape."""

from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import nn

from heedful.pipeline.networks.recurrent import Decoder
from heedful.pipeline.tasks.base import MicroBatch, Task
from heedful.pipeline.training.sharding import ShardedStrategy, blocks_of


def compiles_statically(network: nn.Module) -> bool:
    return bool(blocks_of(network))


def compiles(network: nn.Module, device_type: str) -> bool:
    """A recurrent batch shrinks at each time step, so only the decoder's step is compiled.

    On a CPU its packed memory is faster than that.
    """
    return compiles_statically(network) or (device_type == "cuda" and bool(_decoders(network)))


class Compiling(Callback):
    """Validation and the rare oversized batch run eagerly, so that nothing recompiles."""

    def __init__(self, task: Task, cuda_graphs: bool) -> None:
        self.task, self.mode = task, "reduce-overhead" if cuda_graphs else None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if decoders := _decoders(self.task.network):
            _compile(decoders[0], "forward", dynamic=True)
        elif isinstance(trainer.strategy, ShardedStrategy):  # no graph can hold its gathering
            for block in blocks_of(self.task.network):
                _compile(block, "forward", dynamic=False)
        else:
            _compile(self.task, "losses", mode=self.mode, fullgraph=True, dynamic=False)
            for weight in self.task.parameters():  # a graph's own outputs do not outlive a replay
                if weight.requires_grad and weight.grad is None:
                    weight.grad = torch.zeros_like(weight)
            self.task.keeps_gradient_buffers = True

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: MicroBatch, batch_idx: int
    ) -> None:
        torch.compiler.set_stance("force_eager" if batch.oversized else "default")
        torch.compiler.cudagraph_mark_step_begin()

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        torch.compiler.set_stance("force_eager")

    def on_train_end(self, *_: Any, **__: Any) -> None:
        torch.compiler.set_stance("default")

    on_exception = on_train_end


def _decoders(network: nn.Module) -> list[Decoder]:
    return [module for module in network.modules() if isinstance(module, Decoder)]


def _compile(module: nn.Module, method: str, **options: Any) -> None:
    setattr(module, method, torch.compile(getattr(module, method), **options))

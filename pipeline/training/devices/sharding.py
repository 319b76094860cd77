"""Saving memory: weights and optimizer state sharded over the ranks, and recomputed activations.

Files always hold whole tensors, so a run can go on under another strategy or number of ranks.
"""

from functools import partial
from typing import Any, TypeVar, cast

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import (
    FSDPModule,
    MixedPrecisionPolicy,
    fully_shard,
    register_fsdp_forward_method,
)
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.optim import Optimizer
from torch.utils.checkpoint import checkpoint

from heedful.pipeline.networks.network import Network
from heedful.pipeline.ops.hardware import HALVES
from heedful.pipeline.tasks.base import Task
from heedful.pipeline.training.devices.ranks import RestartableDDP

T = TypeVar("T")


def whole(tensors: T) -> T:
    """A tensor, or a nest of them, with shards gathered. Every rank must call it."""
    return cast(T, apply_to_collection(tensors, DTensor, DTensor.full_tensor))


def local(tensor: Tensor) -> Tensor:
    """This rank's rows of a sharded tensor, in place; or else the tensor."""
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def whole_stack(stack: Tensor, like: Tensor) -> Tensor:
    """In one gather, from a stack of `local` rows of tensors that are laid out like this one."""
    if not isinstance(like, DTensor):
        return stack
    meta = torch.empty(len(stack), *like.shape, device="meta")
    sharded = DTensor.from_local(
        stack, like.device_mesh, [Shard(1)], shape=meta.shape, stride=meta.stride()
    )
    return sharded.full_tensor()


def laid_out_like(weight: Tensor, tensor: Tensor) -> Tensor:
    """This rank's shard of a whole tensor, if the weight is sharded."""
    if not isinstance(weight, DTensor):
        return tensor
    return distribute_tensor(tensor, weight.device_mesh, weight.placements, src_data_rank=None)


def recompute_activations(network: Network) -> None:
    """Keep only each block's input for the backward pass."""
    for block in network.repeated_blocks():
        block.forward = partial(checkpoint, block.forward, use_reentrant=False)


class ShardedStrategy(RestartableDDP):
    """FSDP on DDP's launcher and checkpoint path. Lightning's FSDPStrategy needs a GPU."""

    def configure_ddp(self) -> None:
        super().configure_ddp()
        task = self.lightning_module
        assert isinstance(task, Task)
        mesh = init_device_mesh(self.root_device.type, (self.world_size,))
        half = HALVES.get(self.precision_plugin.precision)
        policy = MixedPrecisionPolicy(half, torch.float32, cast_forward_inputs=False)
        for block in task.network.repeated_blocks():
            if half is not None:  # matrices are gathered as autocast needs them, and norms in fp32
                for norm in block.modules():
                    if isinstance(norm, nn.LayerNorm):
                        fully_shard(norm, mesh=mesh)
            fully_shard(block, mesh=mesh, mp_policy=policy)
        # The loss reads the embeddings outside the network's forward, so it is the outer unit.
        fully_shard(task, mesh=mesh)
        register_fsdp_forward_method(task, "losses")
        # FSDP would prefetch in the order of all forward calls since the last backward pass. After
        # a validation that differs from rank to rank. The root is gathered already.
        earlier = self._root
        for unit in self._units[1:]:
            is_block = not isinstance(unit, nn.LayerNorm)
            unit.set_modules_to_backward_prefetch([earlier if is_block else self._root])
            earlier = unit if is_block else earlier

    def on_validation_start(self) -> None:
        """Ranks decode for unequal numbers of steps, so no step may need the others."""
        for unit in self._units:
            unit.set_reshard_after_forward(False, recurse=False)
            unit.unshard()

    def on_validation_end(self) -> None:
        for unit in self._units:
            unit.set_reshard_after_forward(unit is not self._root, recurse=False)
            unit.reshard()

    def lightning_module_state_dict(self) -> dict[str, Any]:
        return whole(super().lightning_module_state_dict())

    def optimizer_state(self, optimizer: Optimizer) -> dict[str, Tensor]:
        return whole(super().optimizer_state(optimizer))

    def load_optimizer_state_dict(self, checkpoint: Any) -> None:
        super().load_optimizer_state_dict(checkpoint)
        for weight, state in self.optimizers[0].state.items():
            for key in sorted(state.keys() - {"step"}):
                state[key] = laid_out_like(weight, state[key])

    @property
    def _root(self) -> FSDPModule:
        return cast(FSDPModule, self.lightning_module)

    @property
    def _units(self) -> list[FSDPModule]:
        modules = cast(nn.Module, self._root).modules()
        return [module for module in modules if isinstance(module, FSDPModule)]

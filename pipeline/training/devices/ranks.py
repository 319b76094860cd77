"""How the processes of a run find each other."""

import atexit
import os
import signal
import sys
import time
import uuid
from contextlib import suppress
from typing import Any

import torch
import torch.distributed as dist
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from lightning_fabric.plugins.environments.slurm import SLURMEnvironment
from pytorch_lightning.strategies import DDPStrategy
from torch.distributed import PrefixStore, Store  # type: ignore[attr-defined]
from torch.distributed.rendezvous import rendezvous

from heedful.pipeline.training.devices.launch import SlurmPlace
from heedful.preprocessing.errors import InputError


class SlurmRanks(LightningEnvironment):
    """Lightning's own class takes one layout only, and requeues a job from its loader workers."""

    def __init__(self, place: SlurmPlace) -> None:
        super().__init__()
        self.place = place

    @property
    def creates_processes_externally(self) -> bool:
        return self.place.local_rank is not None or super().creates_processes_externally

    @property
    def main_address(self) -> str:
        first = SLURMEnvironment.resolve_root_node_address(self.place.hosts or "127.0.0.1")
        return os.environ.get("MASTER_ADDR", first)

    @property
    def main_port(self) -> int:
        return int(os.environ.get("MASTER_PORT") or self.place.port or super().main_port)

    def local_rank(self) -> int:
        return super().local_rank() if self.place.local_rank is None else self.place.local_rank

    def node_rank(self) -> int:
        return self.place.node_rank


class RestartableDDP(DDPStrategy):
    """Lightning's launcher and process group. The step reduces its gradients itself."""

    has_like_devices = True

    def configure_ddp(self) -> None:
        """All ranks start from the first one's weights, in one precision."""
        atexit.unregister(_leave)  # a script has caught an error, and all ranks go on
        device, task = self.root_device, self.lightning_module
        assert task is not None
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
        of_ranks = [(name, self.precision_plugin.precision)] * self.world_size
        dist.all_gather_object(of_ranks, of_ranks[0])
        self.has_like_devices = len(set(of_ranks)) == 1
        if len({precision for _, precision in of_ranks}) > 1:
            found = ", ".join(sorted({f"{precision} on {name}" for name, precision in of_ranks}))
            raise InputError(f"The nodes would train in {found}. Choose one trainer.precision.")
        for tensor in task.state_dict().values():
            dist.broadcast(tensor, 0)

    def exit_without_the_others(self, status: int) -> None:
        """After this rank has failed. To destroy NCCL's group at exit would wait for all ranks."""
        if self.world_size > 1 and dist.is_initialized():
            atexit.register(_leave, self.launcher, status)  # the last to be registered runs first

    def setup_distributed(self) -> None:
        # torchrun keeps its store over a restart, where ranks would read the dead ones' addresses.
        if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True" and not dist.is_initialized():
            store, rank, ranks = next(rendezvous("env://"))
            dist.init_process_group(
                self._get_process_group_backend(),
                store=PrefixStore(_name_of_this_start(store, rank, ranks), store),
                rank=rank,
                world_size=ranks,
                timeout=self._timeout,
                device_id=self.root_device if self.root_device.type == "cuda" else None,
            )
            if self.root_device.type == "cuda":
                atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
        super().setup_distributed()


def _leave(launcher: Any, status: int) -> None:
    if launcher is not None:  # the ranks that this one has started
        launcher.kill(signal.SIGKILL)
    for stream in sys.stdout, sys.stderr:
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)


def _name_of_this_start(store: Store, rank: int, ranks: int) -> str:
    """A new name that all ranks agree on. Nodes need not agree on the count of restarts."""
    own = uuid.uuid4().hex
    if rank:
        store.set(f"asking/{rank}", own)
        name = store.get(f"answer/{own}").decode()
        store.add(f"answered/{name}", 1)
        return name
    while store.add(f"answered/{own}", 0) < ranks - 1:  # a question may be a dead rank's
        for other in range(1, ranks):
            store.set(f"answer/{store.get(f'asking/{other}').decode()}", own)
        time.sleep(0.05)
    return own

"""How the processes of a run find each other."""

import os
import time
import uuid

import torch.distributed as dist
from pytorch_lightning.strategies import DDPStrategy
from torch._C._distributed_c10d import PrefixStore, Store
from torch.distributed.rendezvous import rendezvous


class RestartableDDP(DDPStrategy):
    """torchrun keeps its store over a restart, where ranks would read the dead ones' addresses."""

    def __init__(self) -> None:
        super().__init__(broadcast_buffers=False, gradient_as_bucket_view=True)

    def setup_distributed(self) -> None:
        if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True" and not dist.is_initialized():
            store, rank, ranks = next(rendezvous("env://"))
            dist.init_process_group(
                self._get_process_group_backend(),
                store=PrefixStore(_name_of_this_start(store, rank, ranks), store),
                rank=rank,
                world_size=ranks,
                device_id=self.root_device if self.root_device.type == "cuda" else None,
            )
        super().setup_distributed()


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

"""How many ranks a run has and who starts them: this process, torchrun or SLURM."""

import logging
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from heedful.preprocessing.errors import InputError

log = logging.getLogger(__name__)

TOKENS_FOR_A_GPU = 4_096  # in a step; with fewer, launching kernels takes longer than running them
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # SLURM's ids for a batch script or an interactive shell
_BINDINGS = ("SLURM_GPUS_PER_TASK", "SLURM_TRES_PER_TASK", "SLURM_TRES_BIND", "SLURM_GPU_BIND")


@dataclass(frozen=True)
class SlurmPlace:
    node_rank: int = 0
    local_rank: int | None = None  # None where this task starts the other ranks of its node
    hosts: str | None = None  # None where the ranks can meet at any free port of this machine
    port: int = 0
    own_gpu: bool = False  # each task sees one GPU, and calls it number 0


@dataclass(frozen=True)
class Launch:
    devices: Any  # on each node: a count, or whatever else the user gave Lightning
    nodes: int
    slurm: SlurmPlace | None = None

    @property
    def alone(self) -> bool:
        return self.nodes == 1 and self.devices == 1


def plan_launch(
    devices: Any,
    nodes: int,
    gpus: int,
    fed: int | None,
    environment: Mapping[str, str] = os.environ,
) -> Launch:
    """From the user's settings, the `gpus` in sight, and how many of them a step keeps `fed`."""
    if "TORCHELASTIC_RUN_ID" in environment:
        local, world = (int(environment[name]) for name in ("LOCAL_WORLD_SIZE", "WORLD_SIZE"))
        return Launch(
            local if devices == "auto" else devices, world // local if nodes == 1 else nodes
        )
    if "SLURM_JOB_ID" not in environment:
        return Launch(_own_ranks(devices, gpus, fed if nodes == 1 else None), nodes)
    step = int(environment.get("SLURM_STEP_ID", _FIRST_SPECIAL_STEP))
    if step < _FIRST_SPECIAL_STEP and "SLURM_PTY_PORT" not in environment:
        return _under_srun(devices, nodes, gpus, fed, environment)
    # A batch script or an interactive shell, which is one process whatever the job was given.
    given_nodes = int(environment.get("SLURM_JOB_NUM_NODES", 1))
    if nodes > 1 or (given_nodes > 1 and devices == "auto"):
        raise InputError(
            f"This SLURM job has {given_nodes} nodes, and only one process was started. Put "
            "`srun --ntasks-per-node=GPUS_OF_A_NODE` before the command, or train on this node "
            "alone with trainer.devices=N."
        )
    if devices == "auto" and not gpus:
        devices = int(environment.get("SLURM_NTASKS", 1))
    return Launch(_own_ranks(devices, gpus, fed), 1, SlurmPlace())


def _own_ranks(devices: Any, gpus: int, fed: int | None) -> Any:
    if devices != "auto":
        return devices
    if fed is not None and fed < gpus:
        log.warning(
            f"Using {fed} of {gpus} GPUs, because the default batch is too small to be faster on "
            f"more. To use all, give batch_tokens={gpus * TOKENS_FOR_A_GPU} or "
            f"trainer.devices={gpus}."
        )
        return fed
    return max(1, gpus)


def _under_srun(
    devices: Any, nodes: int, gpus: int, fed: int | None, environment: Mapping[str, str]
) -> Launch:
    given_nodes = int(environment["SLURM_STEP_NUM_NODES"])
    counts = re.findall(r"(?:^|,)(\d+)", environment["SLURM_STEP_TASKS_PER_NODE"])  # as 8(x2),4
    tasks, asked = int(counts[0]), len(devices) if isinstance(devices, list) else devices
    if asked == 1 == nodes and tasks * given_nodes > 1:
        log.warning(
            "With trainer.devices=1, each task of this srun trains alone. To train one model on "
            "all of them, leave trainer.devices out."
        )
        return Launch(devices, 1, SlurmPlace())
    if len(set(counts)) > 1:
        raise InputError(
            f"srun has put unequal numbers of tasks on the nodes ({' and '.join(counts)}). "
            "Give it --ntasks-per-node=GPUS_OF_A_NODE in place of --ntasks."
        )
    if nodes not in (1, given_nodes):
        raise InputError(
            f"trainer.num_nodes={nodes}, and srun has {given_nodes}. Leave trainer.num_nodes out, "
            f"or give srun --nodes={nodes}."
        )
    node, hosts = int(environment["SLURM_NODEID"]), environment["SLURM_STEP_NODELIST"]
    port = (
        15_000
        + (16 * int(environment["SLURM_JOB_ID"]) + int(environment["SLURM_STEP_ID"])) % 16_000
    )
    if tasks == 1 == given_nodes:
        return Launch(_own_ranks(devices, gpus, fed), 1, SlurmPlace())
    if tasks == 1:
        return Launch(
            _own_ranks(devices, gpus, None), given_nodes, SlurmPlace(node, None, hosts, port)
        )
    bound = any(name in environment for name in _BINDINGS)
    own_gpu = gpus == 1 and (bound or int(environment.get("SLURM_GPUS_ON_NODE", tasks)) >= tasks)
    wanted = (gpus or tasks) if asked in ("auto", -1) else asked
    if not (own_gpu and asked in ("auto", -1, tasks)) and (wanted != tasks or 0 < gpus < tasks):
        raise InputError(
            f"srun has started {tasks} tasks on each node, which sees {gpus} GPUs, and "
            f"trainer.devices is {devices}. A rank is one task with one GPU: give srun "
            "--ntasks-per-node=N --gpus-per-node=N with the same N, and leave trainer.devices out."
        )
    place = SlurmPlace(node, int(environment["SLURM_LOCALID"]), hosts, port, own_gpu)
    return Launch(devices if isinstance(devices, list) else tasks, given_nodes, place)

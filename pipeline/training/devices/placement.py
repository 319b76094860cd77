"""Deciding the settings that were left null, from the machine."""

from dataclasses import dataclass

import torch

from heedful.pipeline.networks.config import NetworkConfig
from heedful.pipeline.ops.hardware import default_device, default_precision, require_usable
from heedful.pipeline.schema import Precision
from heedful.pipeline.training.devices.launch import TOKENS_FOR_A_GPU, Launch, plan_launch
from heedful.pipeline.training.settings import Settings

CPU_MICRO_BATCH = 4_096
CPU_ACTIVATION_BYTES = 2**32  # of a larger one, where each further one costs a second forward pass
GPU_WORKERS, WORKERS_FOR_GRAPHS = 2, 4  # a batch takes about as long to build as to replay


@dataclass(frozen=True, kw_only=True)
class Placement:
    accelerator: str
    precision: Precision
    workers: int
    micro_batch_tokens: int | None  # on GPUs, None leaves it to their memory
    launch: Launch
    compiled: bool
    recorded: bool  # as CUDA graphs

    @classmethod
    def of(
        cls, given: Settings, batch_tokens: int, network: NetworkConfig, contrastive: bool = False
    ) -> "Placement":
        kind, trainer = given.trainer.accelerator, given.trainer
        if kind == "gpu":
            kind = "mps" if torch.backends.mps.is_available() else "cuda"
        kind = default_device().type if kind == "auto" else kind
        # A batch or a strategy that the user chose is spread as it is.
        chosen = given.batch_tokens is not None or trainer.strategy != "auto"
        fed = None if chosen else max(1, batch_tokens // TOKENS_FOR_A_GPU)
        gpus = torch.cuda.device_count() if kind == "cuda" else 0
        launch = plan_launch(trainer.devices, trainer.num_nodes, gpus, fed)
        devices = devices_of(kind, launch)
        for device in devices:
            require_usable(device, "trainer.accelerator")
        precision = trainer.precision or default_precision(devices)
        recordable = can_record(kind, trainer.strategy, precision)
        if given.compile and trainer.activation_checkpointing:
            recordable = False  # compiled recomputation has generators that no graph of ours knows
        static, on_a_cpu = network.takes_static_batches, CPU_MICRO_BATCH
        if contrastive:
            static = False  # the distinct texts of a step differ in number
            on_a_cpu = max(on_a_cpu, CPU_ACTIVATION_BYTES // network.activation_bytes)
        recorded = recordable and static and given.cuda_graphs is not False
        workers = 0 if kind == "cpu" else WORKERS_FOR_GRAPHS if recorded else GPU_WORKERS
        return cls(
            accelerator=kind,
            precision=precision,
            workers=workers if given.workers is None else given.workers,
            micro_batch_tokens=given.micro_batch_tokens or (None if gpus else on_a_cpu),
            launch=launch,
            compiled=static and given.compile,
            recorded=recorded,
        )


def can_record(kind: str, strategy: str, precision: Precision | None) -> bool:
    """FSDP gathers weights within the pass, and fp16's loss scaler decides on the host."""
    return kind == "cuda" and strategy != "fsdp" and precision != "16-mixed"


def devices_of(kind: str, launch: Launch) -> list[torch.device]:
    """Those that this node trains on. Lightning refuses the counts and kinds that make no sense."""
    if kind != "cuda":
        return [torch.device("mps" if kind == "mps" else "cpu")]
    numbers = range(torch.cuda.device_count())
    if isinstance(launch.devices, list):
        chosen = [number for number in numbers if number in launch.devices]
    elif isinstance(launch.devices, int) and launch.devices > 0:
        chosen = [*numbers[: launch.devices]]
    else:
        chosen = [*numbers]
    return [torch.device("cuda", number) for number in chosen] or [torch.device("cuda")]

"""heedful check"""

import csv
import logging
import os
import platform
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, product
from pathlib import Path
from typing import Annotated

import torch

from heedful.pipeline.commands.hydra.command_line import CommandLine
from heedful.pipeline.commands.prepare import stage_of
from heedful.pipeline.commands.train import metrics_of
from heedful.pipeline.demo.grammar import pairs
from heedful.pipeline.ops.hardware import chosen_device, default_precision
from heedful.pipeline.schema import Range
from heedful.pipeline.training.devices.launch import Launch, plan_launch
from heedful.pipeline.training.devices.op_checks import CheckResult, check_ops
from heedful.pipeline.training.devices.placement import can_record, devices_of
from heedful.pipeline.training.settings import TrainerSettings
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.prepare import prepare

MODELS = {"transformer_tiny": "translation", "gru": "translation", "bert_tiny": "pretraining"}
CPU_TOKENS, GPU_TOKENS = 512, 4_096  # for each rank in a step
PAIRS, SENTENCES_IN_A_DOCUMENT = 4_000, 10


@dataclass(frozen=True)
class Settings:
    device: str
    compile: bool
    steps: Annotated[int, Range(0)]
    trainer: TrainerSettings


def run(line: CommandLine) -> int:
    settings = line.settings(Settings)
    device, trainer = chosen_device(settings.device), settings.trainer
    if device.index is not None:
        trainer = replace(trainer, devices=[device.index])
    gpus = torch.cuda.device_count() if device.type == "cuda" else 0
    launch = plan_launch(trainer.devices, trainer.num_nodes, gpus, fed=None)
    precision = trainer.precision or default_precision(devices_of(device.type, launch))
    trainer = replace(trainer, precision=precision)
    passed = True
    for each in _own_devices(device, launch):
        print(f"{_described(each)}, torch {torch.__version__}, {trainer.precision}")
        for result in check_ops(each, precision):
            passed &= _shown(result)
    if settings.steps:
        for result in _trainings(replace(settings, trainer=trainer), device, launch):
            passed &= _shown(result)
    return 0 if passed else 1


def _described(device: torch.device) -> str:
    name = f"{platform.machine()}, {torch.get_num_threads()} threads"
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    return f"{device} on {platform.node()}: {name}"


def _shown(result: CheckResult) -> bool:
    print(f"{'ok  ' if result.passed else 'FAIL'} {result.op}: {result.detail}", flush=True)
    return result.passed


def _own_devices(device: torch.device, launch: Launch) -> list[torch.device]:
    """The first process of a node checks all of its GPUs, unless each task sees only its own."""
    if launch.slurm and launch.slurm.own_gpu:
        return [torch.device("cuda", 0)]
    if int(os.environ.get("LOCAL_RANK", 0)) or (launch.slurm and launch.slurm.local_rank):
        return []
    if device.type != "cuda" or device.index is not None:
        return [device]
    return [torch.device("cuda", index) for index in range(torch.cuda.device_count())]


def _trainings(settings: Settings, device: torch.device, launch: Launch) -> Iterator[CheckResult]:
    """Each rank makes the same data in a folder of its own, so no shared file system is needed."""
    trainer = settings.trainer
    ranks = launch.nodes * (
        len(launch.devices) if isinstance(launch.devices, list) else launch.devices
    )
    common = [
        f"trainer.accelerator={device.type}",
        f"trainer.devices={trainer.devices}",
        f"trainer.num_nodes={trainer.num_nodes}",
        f"trainer.strategy={trainer.strategy}",
        f"trainer.precision={trainer.precision}",
        f"trainer.max_steps={settings.steps}",
        f"batch_tokens={ranks * (CPU_TOKENS if device.type == 'cpu' else GPU_TOKENS)}",
        f"compile={settings.compile}",
        "log_every=1",
        f"validate_every={max(1, settings.steps // 2)}",  # a step must also work after one
        "overwrite=true",
    ]
    ways = {"": "cuda_graphs=false"}
    if can_record(device.type, trainer.strategy, trainer.precision):
        ways[", as CUDA graphs"] = "cuda_graphs=true"  # last, since a failure may spoil the GPU
    logging.getLogger("heedful").setLevel(logging.ERROR)  # the command's end puts it back
    with tempfile.TemporaryDirectory() as name:
        work = _with_data(Path(name))
        for (way, setting), (model, task) in product(ways.items(), MODELS.items()):
            run = [f"data={work / task}", f"out={work / model}", f"model={model}", setting]
            if task == "pretraining":  # the local start is so good that a few steps gain too little
                run.append("model.start=paper")
            try:
                metrics = metrics_of(CommandLine("train", [*run, *common]))
            except (InputError, RuntimeError) as error:
                if not way:
                    raise
                yield CheckResult(model + way, False, " ".join(str(error).split())[:300])
                return
            if metrics is not None:
                with (work / model / "metrics.csv").open(encoding="utf-8") as rows:
                    first = float(next(csv.DictReader(rows))["train_loss"])
                last, speed = metrics["train_loss"], metrics["tokens_per_second"]
                detail = f"loss {first:.2f} to {last:.2f}, {speed:,.0f} tokens/s"
                detail += f" on {ranks} x {device.type}"
                yield CheckResult(model + way, last < first or settings.steps == 1, detail)


def _with_data(work: Path) -> Path:
    made = list(islice(pairs(seed=0), PAIRS))
    ends = ("\n" * (1 + (n % SENTENCES_IN_A_DOCUMENT == 0)) for n in range(1, PAIRS + 1))
    texts = {
        "translation": "".join(f"{source}\t{target}\n" for source, target in made),
        "pretraining": "".join(source + end for (source, _), end in zip(made, ends, strict=True)),
    }
    for task, text in texts.items():
        (file := work / f"{task}.txt").write_text(text, encoding="utf-8")
        settings = (
            f"task={task}",
            f"input={file}",
            f"out={work / task}",
            "valid_size=4",
            "workers=1",
        )
        prepare(stage_of(CommandLine("prepare", settings)))
    return work

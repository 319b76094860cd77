"""Each rank's slices of the planned batches, for Lightning."""

import math
import signal
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from heedful.pipeline.ops.filler import NO_FILLER, DoesNotFit, Filler, MeasuringFiller, filler_for
from heedful.pipeline.ops.flat_batch import FlatBatch
from heedful.pipeline.ops.packed import Ints, to_device
from heedful.pipeline.tasks.base import EvalBatch, Examples, MicroBatch
from heedful.pipeline.tasks.contrastive import ContrastiveExamples
from heedful.pipeline.training.data.batch_plan import slice_of
from heedful.pipeline.training.data.mixing import Plan
from heedful.pipeline.training.interrupted import STOP_SIGNALS
from heedful.preprocessing.errors import InputError

MEASURED_STEPS = 48  # that a static shape is found from


class TrainingData(NamedTuple):
    train: Examples
    valid: Examples | None
    mixed_valid: dict[str, Examples]
    plan: Plan


@dataclass
class StepBatch:
    """This rank's part of a step. It stays on the host, until the step copies it."""

    tokens: int  # over all ranks
    micro_batches: list[FlatBatch]  # each of the data and its loss scales
    seeds: list[int]

    def pin_memory(self) -> "StepBatch":
        return replace(self, micro_batches=[each.pin_memory() for each in self.micro_batches])


class _Data(LightningDataModule):
    def __init__(self, corpus: TrainingData) -> None:
        super().__init__()
        self.train, self.valid, self.mixed_valid, self.plan = corpus

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        return to_device(batch, device)

    def val_dataloader(self) -> DataLoader[Any] | list[DataLoader[Any]]:
        assert self.trainer is not None
        if self.valid is None:
            return []
        indices = self.valid.eval_batches(self.trainer.strategy.root_device)
        batches: Any = [EvalBatch(self.valid, each) for each in indices]
        return _loader(batches, sampler=DistributedSampler(batches, 1, 0, shuffle=False))

    def _micro_batches(self, accumulation: int, **settings: Any) -> "_MicroBatches":
        assert self.trainer is not None
        mixed = "mixed" in self.trainer.precision
        return _MicroBatches(
            examples=self.train,
            plan=self.plan,
            rank=self.trainer.global_rank,
            ranks=self.trainer.world_size,
            accumulation=accumulation,
            filler=filler_for(self.trainer.strategy.root_device, mixed=mixed),
            **settings,
        )


class RunData(_Data):
    """For a run: an item is a step, and an "epoch" is the steps up to the next validation."""

    def __init__(
        self,
        corpus: TrainingData,
        *,
        steps: int,
        validate_every: int,
        batch_tokens: int,
        room: Callable[[torch.device], int],
        one_batch: bool,
        workers: int,
        static_length: int | None,
    ) -> None:
        """`room` is the most tokens of a micro-batch on a device.

        `static_length` gives all micro-batches one shape, for records up to so long.
        """
        super().__init__(corpus)
        self.steps, self.validate_every, self.one_batch = steps, validate_every, one_batch
        self.room, self.workers, self.static_length = room, workers, static_length
        self.micro_batch_tokens, self.accumulation = batch_tokens, 1
        self._step_tokens = min(batch_tokens, self.plan.tokens)
        self._batches: Iterator[StepBatch | InputError] | None = None

    def setup(self, stage: str) -> None:
        """All ranks must take as many micro-batches, whatever their memory."""
        assert self.trainer is not None
        device, ranks = self.trainer.strategy.root_device, self.trainer.world_size
        room = self.room(device)
        if ranks > 1:
            least = torch.tensor(room, device=device)
            dist.all_reduce(least, dist.ReduceOp.MIN)
            room = int(least)
        self.accumulation = math.ceil(self._step_tokens / ranks / room)
        self.micro_batch_tokens = math.ceil(self._step_tokens / ranks / self.accumulation)

    def train_dataloader(self) -> "_Interval":
        """One loader serves the whole run, so that its processes work on through a validation."""
        assert self.trainer is not None
        first = self.trainer.global_step
        if self._batches is None:
            parts = self._micro_batches(
                self.accumulation, run_steps=self.steps, one_batch=self.one_batch
            )
            if self.static_length is not None:
                parts.filler = parts.static_filler(self.static_length)
            loader = _loader(
                _Steps(parts),
                sampler=range(first, self.steps),
                num_workers=self.workers,
                worker_init_fn=_leave_signals_to_the_trainer,
                pin_memory=self.trainer.strategy.root_device.type == "cuda",
            )
            self._batches = iter(loader)
        last = min(self.steps, (first // self.validate_every + 1) * self.validate_every)
        self._interval = _Interval(self._batches, last - first)
        return self._interval

    def close(self) -> None:
        """Ends the loader's processes, although Lightning still holds the last interval."""
        if self._batches is not None:
            self._batches = self._interval.batches = iter(())


@dataclass
class _Interval:
    batches: Iterator[StepBatch | InputError]
    steps: int

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[StepBatch]:
        for _ in range(self.steps):
            if isinstance(batch := next(self.batches), InputError):
                raise batch
            yield batch


class EpochData(_Data):
    """For a user's own Trainer: an item is a micro-batch, and an epoch is one of the data."""

    def train_dataloader(self) -> DataLoader[Any]:
        assert self.trainer is not None
        batches = self._micro_batches(self.trainer.accumulate_grad_batches)
        on_gpu = self.trainer.strategy.root_device.type == "cuda"
        return _loader(batches, sampler=_RunningSampler(batches, 1, 0), pin_memory=on_gpu)


class _RunningSampler(DistributedSampler[int]):
    """Counts on from epoch to epoch."""

    def __iter__(self) -> Iterator[int]:
        yield from range(self.epoch * len(self), (self.epoch + 1) * len(self))


@dataclass(kw_only=True)
class _MicroBatches(Dataset[MicroBatch]):
    """This rank's, counted through the whole run. The length is that of an epoch."""

    examples: Examples
    plan: Plan
    rank: int
    ranks: int
    accumulation: int
    filler: Filler
    run_steps: int | None = None  # unknown under a user's own Trainer
    one_batch: bool = False
    _latest: tuple[int, Ints, Tensor] | None = None
    _read: set[range] = field(default_factory=set)

    def __len__(self) -> int:
        return self.plan.steps_per_epoch * self.accumulation

    def __getitem__(self, index: int) -> MicroBatch:
        return self.made(*divmod(index, self.accumulation), self.filler)

    def made(self, step: int, number: int, filler: Filler) -> MicroBatch:
        planned, examples = 0 if self.one_batch else step, self._at(step)
        if self._latest is None or self._latest[0] != planned:
            records, counts = self.plan.records(planned), examples.counts
            if self.plan.in_runs:
                self._read_ahead(planned)
                counts = examples.counts_from_lengths
            self._latest = planned, records, 1 / torch.tensor(counts(records)).clamp(min=1)
        _, records, scales = self._latest
        part = self.rank * self.accumulation + number
        share = partial(slice_of, index=part, slices=self.ranks * self.accumulation)
        compares = isinstance(examples, ContrastiveExamples)  # it shares out a step's texts itself
        ours = records if compares else share(records, self.plan.lengths)
        if not len(ours):  # every rank must still take part in the step
            ours, scales = np.zeros(1, np.int64), torch.zeros_like(scales)
        seed = int(np.random.SeedSequence([self.plan.seed, step, part]).generate_state(1)[0])
        if isinstance(examples, ContrastiveExamples):
            return MicroBatch(examples.share_of_step(ours, share, filler), scales, seed)
        data = examples.train_batch(ours, self.plan.epoch(planned), filler)
        return MicroBatch(data, scales, seed)

    def tokens_of(self, step: int) -> int:
        """Those of the whole step that the latest micro-batch is of."""
        assert self._latest is not None
        return int(self.plan.lengths[self._latest[1]].clip(0, self._at(step).longest).sum())

    def _at(self, step: int) -> Examples:
        if not self.run_steps:
            return self.examples
        return self.examples.at(0 if self.one_batch else step / self.run_steps)

    def _read_ahead(self, step: int) -> None:
        split, due = self.examples.split, self.plan.runs_due(step, self.rank, self.ranks)
        split.read_only_on_demand()  # a loader's process may have opened the file anew
        for run in sorted(due - self._read, key=lambda run: run.start):
            split.read_ahead(run)
        self._read = due

    def static_filler(self, max_length: int) -> Filler:
        """From the first steps of the run, so it is the same after a resume."""
        measuring = MeasuringFiller()
        # As if they were the whole run, since batches may change with its progress.
        sample = replace(self, run_steps=MEASURED_STEPS)
        for step in range(MEASURED_STEPS):
            sample.made(step, step % self.accumulation, measuring)
        return measuring.static_filler(max_length)


@dataclass
class _Steps(Dataset[StepBatch | InputError]):
    parts: _MicroBatches

    def __getitem__(self, step: int) -> StepBatch | InputError:
        try:
            return self._made(step)
        except InputError as error:  # as of a damaged block. The loader would add a traceback.
            return InputError(str(error))

    def _made(self, step: int) -> StepBatch:
        micro_batches, seeds = [], []
        for number in range(self.parts.accumulation):
            filler = self.parts.filler
            try:
                data, scales, seed = self.parts.made(step, number, filler)
            except DoesNotFit:
                data, scales, seed = self.parts.made(step, number, filler := NO_FILLER)
            micro_batches.append(FlatBatch.of((data, scales), static=filler.static))
            seeds.append(seed)
        return StepBatch(self.parts.tokens_of(step), micro_batches, seeds)


def _loader(batches: Dataset[Any], **options: Any) -> DataLoader[Any]:
    """Lightning leaves a `DistributedSampler` in place, and the batches are this rank's already."""
    own = torch.Generator()  # or else it would draw from the caller's
    return DataLoader(batches, batch_size=None, collate_fn=_as_it_is, generator=own, **options)


def _as_it_is(batch: Any) -> Any:
    return batch  # the default would turn the lengths, which stay on the host, into tensors


def _leave_signals_to_the_trainer(worker: int) -> None:
    """They go to the whole process group, and the trainer needs its batches until it has saved."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)

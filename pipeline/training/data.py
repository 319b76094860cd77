"""Each rank's slices of the planned batches, for Lightning."""

import signal
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from heedful.pipeline.networks.packed import Ints
from heedful.pipeline.tasks.base import Examples, JudgedBatch, MicroBatch, judged_batches
from heedful.pipeline.training.plan import Plan, slice_of


@dataclass(kw_only=True)
class _Data(LightningDataModule):
    train: Examples
    valid: Examples | None
    plan: Plan
    one_batch: bool = False
    workers: int = 0

    def __post_init__(self) -> None:
        super().__init__()

    def records(self, step: int) -> Ints:
        return self.plan.records(0 if self.one_batch else step)

    def val_dataloader(self) -> DataLoader[Any] | list[DataLoader[Any]]:
        assert self.trainer is not None
        if self.valid is None:
            return []
        batches = _JudgedBatches(self.valid, self.trainer.global_rank, self.trainer.world_size)
        sampler = DistributedSampler[int](batches, 1, 0, shuffle=False)  # see _Onwards
        return DataLoader(batches, batch_size=None, sampler=sampler, collate_fn=_as_it_is)

    def _loader(self, first: int, steps: int, *, onwards: bool) -> DataLoader[Any]:
        assert self.trainer is not None
        batches = _MicroBatches(
            examples=self.train,
            plan=self.plan,
            first=first,
            steps=steps,
            one_batch=self.one_batch,
            rank=self.trainer.global_rank,
            ranks=self.trainer.world_size,
            accumulation=self.trainer.accumulate_grad_batches,
        )
        return DataLoader(
            batches,
            batch_size=None,
            sampler=_Onwards(batches, 1, 0) if onwards else None,
            collate_fn=_as_it_is,
            num_workers=self.workers,
            worker_init_fn=_leave_ctrl_c_to_the_trainer,
            pin_memory=self.trainer.strategy.root_device.type == "cuda",
        )


@dataclass(kw_only=True)
class Intervals(_Data):
    """For a run: an "epoch" is the steps up to the next validation, wherever the run stands."""

    steps: int
    validate_every: int

    def train_dataloader(self) -> DataLoader[Any]:
        assert self.trainer is not None
        first = self.trainer.global_step
        last = min(self.steps, (first // self.validate_every + 1) * self.validate_every)
        return self._loader(first, last - first, onwards=False)


class Passes(_Data):
    """For a user's own Trainer: an epoch is a pass over the data."""

    def train_dataloader(self) -> DataLoader[Any]:
        return self._loader(0, self.plan.steps_in_a_pass, onwards=True)


class _Onwards(DistributedSampler[int]):
    """Counts on from epoch to epoch.

    The batches are this rank's already, and Lightning leaves a sampler of this class in place.
    """

    def __iter__(self) -> Iterator[int]:
        yield from range(self.epoch * len(self), (self.epoch + 1) * len(self))


@dataclass(kw_only=True)
class _MicroBatches(Dataset[MicroBatch]):
    examples: Examples
    plan: Plan
    first: int
    steps: int
    one_batch: bool
    rank: int
    ranks: int
    accumulation: int

    def __len__(self) -> int:
        return self.steps * self.accumulation

    def __getitem__(self, index: int) -> MicroBatch:
        step = self.first + index // self.accumulation
        planned = 0 if self.one_batch else step
        records = self.plan.records(planned)
        part = self.rank * self.accumulation + index % self.accumulation
        ours = slice_of(records, self.plan.lengths, part, self.ranks * self.accumulation)
        weights = 1 / torch.tensor(self.examples.counts(records)).clamp(min=1)
        if not len(ours):  # every rank must still take part in the step
            ours, weights = np.zeros(1, np.int64), torch.zeros_like(weights)
        seed = int(np.random.SeedSequence([self.plan.seed, step, part]).generate_state(1)[0])
        batch = self.examples.to_train(ours, planned // self.plan.steps_in_a_pass)
        return MicroBatch(batch, weights, seed)


class _JudgedBatches(Dataset[JudgedBatch]):
    """Every record goes to exactly one rank, and all ranks get as many batches."""

    def __init__(self, examples: Examples, rank: int, ranks: int) -> None:
        self.examples = examples
        self.batches = [batch[rank::ranks] for batch in judged_batches(examples.split.lengths)]

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> JudgedBatch:
        indices = self.batches[index]
        return JudgedBatch(indices, self.examples.to_judge(indices) if len(indices) else None)


def _as_it_is(batch: Any) -> Any:
    return batch  # the default would turn the lengths, which stay on the host, into tensors


def _leave_ctrl_c_to_the_trainer(worker: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)

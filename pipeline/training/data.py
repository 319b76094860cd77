"""Each rank's slices of the planned batches, for Lightning."""

import signal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from heedful.pipeline.ops.filler import NO_FILLER, DoesNotFit, Filler, MeasuringFiller, filler_for
from heedful.pipeline.ops.packed import Ints, to_device
from heedful.pipeline.tasks.base import EvalBatch, Examples, MicroBatch, Task, eval_batches
from heedful.pipeline.training.batch_plan import BatchPlan, Plan, slice_of
from heedful.pipeline.training.interrupted import STOP_SIGNALS
from heedful.pipeline.training.mixing import Mixed, MixedPlan, own_tokens
from heedful.pipeline.training.plan_in_runs import PlanInRuns
from heedful.pipeline.training.recipe import Recipe
from heedful.preprocessing.storage.joined import JoinedSplit
from heedful.preprocessing.storage.prepared import PreparedFolder

MEASURED_STEPS = 48  # that a static shape is found from


@dataclass(kw_only=True)
class _Data(LightningDataModule):
    train: Examples
    valid: Examples | None
    mixed_valid: dict[str, Examples]
    plan: Plan
    one_batch: bool = False
    workers: int = 0
    static_length: int | None = None  # gives all batches one shape, for records up to so long

    def __post_init__(self) -> None:
        super().__init__()
        self._static: Filler | None = None

    @classmethod
    def of(
        cls,
        task: Task,
        data: PreparedFolder,
        recipe: Recipe,
        seed: int,
        mix: Sequence[Mixed] = (),
        **settings: Any,
    ) -> Self:
        kind = PlanInRuns if recipe.shuffle == "runs" else BatchPlan
        own = kind(data.train.lengths, own_tokens(recipe.batch_tokens, mix), seed)
        joined = JoinedSplit([data.train, *(each.folder.train for each in mix)])
        if own.in_runs:
            joined.read_only_on_demand()
        valid = {
            name: task.examples(folder, folder.valid, seed)
            for name, folder, _ in [Mixed("", data, 0), *mix]
            if folder.valid is not None and not settings.get("one_batch")
        }
        return cls(
            train=task.examples(data, joined if mix else data.train, seed),
            valid=valid.pop("", None),
            mixed_valid=valid,
            plan=MixedPlan(joined, own, [each.share for each in mix]) if mix else own,
            **settings,
        )

    def records(self, step: int) -> Ints:
        return self.plan.records(0 if self.one_batch else step)

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        return to_device(batch, device)

    def val_dataloader(self) -> DataLoader[Any] | list[DataLoader[Any]]:
        assert self.trainer is not None
        if self.valid is None:
            return []
        batches = _EvalBatches(self.valid, self.trainer.global_rank, self.trainer.world_size)
        sampler = DistributedSampler[int](batches, 1, 0, shuffle=False)  # see _RunningSampler
        return DataLoader(
            batches,
            batch_size=None,
            sampler=sampler,
            collate_fn=_as_it_is,
            generator=torch.Generator(),
        )

    def _loader(self, first: int, steps: int, run_steps: int | None) -> DataLoader[Any]:
        """A user's own Trainer has no `run_steps`, and counts on from epoch to epoch."""
        assert self.trainer is not None
        device = self.trainer.strategy.root_device
        batches = _MicroBatches(
            examples=self.train,
            plan=self.plan,
            first=first,
            steps=steps,
            run_steps=run_steps,
            one_batch=self.one_batch,
            rank=self.trainer.global_rank,
            ranks=self.trainer.world_size,
            accumulation=self.trainer.accumulate_grad_batches,
            filler=filler_for(device, mixed="mixed" in self.trainer.precision),
        )
        if self.static_length is not None:
            self._static = self._static or batches.static_filler(self.static_length)
            batches.filler = self._static
        return DataLoader(
            batches,
            batch_size=None,
            sampler=None if run_steps else _RunningSampler(batches, 1, 0),
            collate_fn=_as_it_is,
            num_workers=self.workers,
            worker_init_fn=_leave_signals_to_the_trainer,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),  # or else it would draw from the caller's
        )


@dataclass(kw_only=True)
class RunData(_Data):
    """For a run: an "epoch" is the steps up to the next validation, wherever the run stands."""

    steps: int
    validate_every: int

    def train_dataloader(self) -> DataLoader[Any]:
        assert self.trainer is not None
        first = self.trainer.global_step
        last = min(self.steps, (first // self.validate_every + 1) * self.validate_every)
        return self._loader(first, last - first, self.steps)


class EpochData(_Data):
    """For a user's own Trainer: its epoch is one of the data."""

    def train_dataloader(self) -> DataLoader[Any]:
        return self._loader(0, self.plan.steps_per_epoch, None)


class _RunningSampler(DistributedSampler[int]):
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
    run_steps: int | None
    one_batch: bool
    rank: int
    ranks: int
    accumulation: int
    filler: Filler
    _latest: tuple[int, Ints, Tensor] | None = None
    _read: set[range] = field(default_factory=set)

    def __len__(self) -> int:
        return self.steps * self.accumulation

    def __getitem__(self, index: int) -> MicroBatch:
        step = self.first + index // self.accumulation
        planned = 0 if self.one_batch else step
        examples = self.examples.at(planned / self.run_steps) if self.run_steps else self.examples
        if self._latest is None or self._latest[0] != planned:
            records, counts = self.plan.records(planned), examples.counts
            if self.plan.in_runs:
                self._read_ahead(planned)
                counts = examples.counts_from_lengths
            self._latest = planned, records, 1 / torch.tensor(counts(records)).clamp(min=1)
        _, records, scales = self._latest
        part = self.rank * self.accumulation + index % self.accumulation
        ours = slice_of(records, self.plan.lengths, part, self.ranks * self.accumulation)
        if not len(ours):  # every rank must still take part in the step
            ours, scales = np.zeros(1, np.int64), torch.zeros_like(scales)
        seed = int(np.random.SeedSequence([self.plan.seed, step, part]).generate_state(1)[0])
        epoch = self.plan.epoch(planned)
        try:
            return MicroBatch(examples.train_batch(ours, epoch, self.filler), scales, seed)
        except DoesNotFit:
            return MicroBatch(examples.train_batch(ours, epoch, NO_FILLER), scales, seed, True)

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
        sample = replace(self, first=0, run_steps=MEASURED_STEPS, filler=measuring)
        for step in range(MEASURED_STEPS):
            sample[step * self.accumulation + step % self.accumulation]
        return measuring.static_filler(max_length)


class _EvalBatches(Dataset[EvalBatch]):
    """Whole batches are dealt to the ranks in turn, and empty ones make up equal numbers."""

    def __init__(self, examples: Examples, rank: int, ranks: int) -> None:
        self.examples, batches = examples, eval_batches(examples.split.lengths)
        self.batches = [*batches, *[batches[0][:0]] * (-len(batches) % ranks)][rank::ranks]

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> EvalBatch:
        indices = self.batches[index]
        return EvalBatch(indices, self.examples.eval_batch(indices) if len(indices) else None)


def _as_it_is(batch: Any) -> Any:
    return batch  # the default would turn the lengths, which stay on the host, into tensors


def _leave_signals_to_the_trainer(worker: int) -> None:
    """They go to the whole process group, and the trainer needs its batches until it has saved."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)

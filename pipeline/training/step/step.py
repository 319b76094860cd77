"""One update of the weights, from its micro-batches to the running average."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn

from heedful.pipeline.ops.flat_batch import NO_INPUT, FlatBatch
from heedful.pipeline.ops.graphs import Changed, Graphs, Work
from heedful.pipeline.ops.hardware import seeded
from heedful.pipeline.ops.kernels.available import with_our_kernels
from heedful.pipeline.ops.threads import fit_threads
from heedful.pipeline.tasks.base import Task
from heedful.pipeline.tasks.contrastive import ContrastiveTask
from heedful.pipeline.training.data.loaders import StepBatch
from heedful.pipeline.training.devices.ranks import RestartableDDP
from heedful.pipeline.training.devices.sharding import ShardedStrategy
from heedful.pipeline.training.step.averaging import WeightAverage
from heedful.pipeline.training.step.gradients import FlatGradients, Gradients, ShardedGradients
from heedful.pipeline.training.step.optimizers import Muon, choose_kernels

FIRST_LOSS_SCALE = 2.0**13  # from torch's 2 ** 16, the first steps overflow and are skipped


class Step(Callback):
    """Lightning calls `sum_gradients` and then `update`. It is a callback to be started and stored.

    With `recorded`, `_forward_and_backward` and `_apply_gradients` are replayed as CUDA graphs.
    """

    state_key = "Averaging"  # in stored checkpoints

    def __init__(
        self,
        task: Task,
        lr_at: Callable[[int], float],
        *,
        clip: float,
        average: float,
        compiled: bool,
        recorded: bool,
    ) -> None:
        self.task, self.lr_at, self.clip = task, lr_at, clip
        self.compiled, self.recorded = compiled, recorded
        self.average = WeightAverage(average)

    def sum_gradients(self, batch: StepBatch) -> Tensor:
        """Gives this rank's share of the step's loss. Nothing here waits for the device."""
        fit_threads()
        self._loss.zero_()
        with torch.autocast(self._loss.device.type, enabled=False), with_our_kernels():
            if isinstance(self.task, ContrastiveTask):
                self._with_cached_gradients(self.task, batch)
            else:
                self._one_by_one(batch)
        self._gradients.reduce()
        return self._loss

    def update(self) -> None:
        trainer = self.task.trainer
        step = trainer.global_step
        if self._scaler is not None:
            self._scaler.unscale_(self._optimizer)
        self._set_rate(step)
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            callback.on_before_optimizer_step(trainer, self.task, self._optimizer)
        if self._update_needs_other_ranks:
            self._apply_gradients(None)
        else:
            self._run(self._apply_gradients, NO_INPUT, self._state)
        self.average.update(step)

    def _one_by_one(self, batch: StepBatch) -> None:
        for micro_batch, seed in zip(batch.micro_batches, batch.seeds, strict=True):
            self._gradients.hold_back(micro_batch is not batch.micro_batches[-1])
            is_static = micro_batch.signature is not None
            with seeded(seed, self._loss.device), self._compiling() if is_static else nullcontext():
                self._run(self._forward_and_backward, micro_batch, self._sums)

    def _with_cached_gradients(self, task: ContrastiveTask, batch: StepBatch) -> None:
        device, precision = self._loss.device, task.trainer.precision_plugin
        parts, scales = zip(*(x.to(device).unpacked() for x in batch.micro_batches), strict=True)

        def vectors_of(number: int) -> Any:
            with seeded(batch.seeds[number], device), precision.forward_context():
                return task(parts[number])

        for done, losses in enumerate(task.cached_losses(parts, vectors_of), 1):
            self._gradients.hold_back(done < len(parts))
            self._backward(*losses, scales[0])

    def _forward_and_backward(self, micro_batch: tuple[Any, Tensor]) -> None:
        data, loss_scales = micro_batch
        with self.task.trainer.precision_plugin.forward_context():  # autocast, with no cache
            objective, reported = self.task.losses(data)
        self._backward(objective, reported, loss_scales)

    def _backward(self, objective: Tensor, reported: Tensor, loss_scales: Tensor) -> None:
        self._loss += (reported.detach() * loss_scales).sum()
        loss = (objective * loss_scales).sum()
        self._gradients.backward(loss if self._scaler is None else self._scaler.scale(loss))

    def _apply_gradients(self, _: None) -> None:
        if self.clip:
            nn.utils.clip_grad_norm_(self._weights, self.clip, foreach=True)
        if self._scaler is None:
            self._optimizer.step()
        else:  # it skips a step whose gradients have overflowed
            self._scaler.step(self._optimizer)
            self._scaler.update()
        self._gradients.clear()

    def _set_rate(self, step: int) -> None:
        """A graph would freeze a number, so it gets a tensor."""
        lr = self._lr_on_device.fill_(self.lr_at(step)) if self.recorded else self.lr_at(step)
        for group in self._optimizer.param_groups:
            group["lr"] = lr

    def _run(self, work: Work, batch: FlatBatch, changed: Changed) -> None:
        if self._graphs is None:
            work(batch.to(self._loss.device).unpacked())
        else:
            self._graphs.run(work, batch, changed)

    def _sums(self) -> list[Tensor]:
        assert isinstance(self._gradients, FlatGradients)
        return [self._gradients.flat, self._loss]

    def _state(self) -> list[Tensor]:
        moments = [each for state in self._optimizer.state.values() for each in state.values()]
        tensors = [*self._weights, *moments, *self._sums()]
        return [each for each in tensors if each.device == self._loss.device]

    @contextmanager
    def _compiling(self) -> Iterator[None]:
        """Validation and an oversized batch see the plain modules, so nothing is compiled anew."""
        plain = [part.forward for part in self._compiled]
        for part, forward in self._compiled.items():
            part.forward = forward
        try:
            yield
        finally:
            for part, forward in zip(self._compiled, plain, strict=True):
                part.forward = forward

    # Lightning's hooks

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """By now a resume has loaded all that a graph will hold the address of."""
        device, strategy = trainer.strategy.root_device, trainer.strategy
        self._optimizer = optimizer = trainer.optimizers[0]
        self._scaler = getattr(trainer.precision_plugin, "scaler", None)  # in fp16
        if self._scaler is not None and not trainer.global_step:
            self._scaler.load_state_dict(self._scaler.state_dict() | {"scale": FIRST_LOSS_SCALE})
        self._weights = [weight for weight in self.task.parameters() if weight.requires_grad]
        self._gradients = Gradients(self._weights)
        if isinstance(strategy, ShardedStrategy):
            self._gradients = ShardedGradients(self.task, trainer.world_size)
        elif trainer.world_size > 1 or device.type != "cpu":
            self._gradients = FlatGradients(self._weights, trainer.world_size)
        self.average.start(self._weights)
        self._loss, self._lr_on_device = (torch.zeros((), device=device) for _ in range(2))
        self._graphs = Graphs(torch.cuda.Stream(device)) if self.recorded else None
        choose_kernels(optimizer, capturable=self.recorded)
        # A GPU computes a matrix about as fast as it would receive it, but unlike ones round apart.
        self._update_needs_other_ranks = False
        if isinstance(optimizer, Muon) and isinstance(strategy, RestartableDDP):
            shared = device.type == "cpu" or not strategy.has_like_devices
            self._update_needs_other_ranks = optimizer.shared_by_ranks = shared
        network = self.task.network
        dynamic = not network.repeated_blocks()  # a recurrent decoder meets several rectangles
        self._compiled = {
            part: torch.compile(part.forward, dynamic=dynamic)
            for part in (network.compiled_parts() if self.compiled else ())
        }

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._graphs = None  # now, and not by the collector during another run's recording
        self._gradients.close()

    def on_exception(self, *_: Any, **__: Any) -> None:
        self._graphs = None

    def state_dict(self) -> dict[str, Any]:
        return self.average.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.average.load_state_dict(state_dict)

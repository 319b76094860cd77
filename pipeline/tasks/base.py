"""What every task provides, and how Lightning drives it."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, cast

import numpy as np
import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from heedful.pipeline.inference.scoring.references import validation_name
from heedful.pipeline.interchange.folder import save_model
from heedful.pipeline.model import Model
from heedful.pipeline.networks.network import Network
from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.ops.filler import NO_FILLER, Filler
from heedful.pipeline.ops.hardware import evaluating, seeded
from heedful.pipeline.ops.packed import Ints, starts_of, to_device
from heedful.pipeline.ops.threads import fit_threads
from heedful.pipeline.reports.evaluation import Evaluation
from heedful.pipeline.schema import Precision
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.stages.base import Stage
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.split import Split
from heedful.preprocessing.utils.progress import track

CPU_EVAL_TOKENS, GPU_EVAL_TOKENS = 8_192, 32_768  # in one batch of validation
MUON_MOMENTUM = 0.95

Scores = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class TaskConfig:
    """A subclass's fields are the keys of `task.`."""


class Suggestion(NamedTuple):
    """Settings that suit a corpus and a network, for those that the user leaves null."""

    batch_tokens: int
    epochs: float
    dropout: float
    lr: float  # for AdamW and Muon
    weight_decay: float
    muon_factor: float = 1  # on `lr`, where Muon gains from a higher one
    muon_momentum: float = MUON_MOMENTUM
    decay_epochs: float | None = None  # in which Muon's decay is to shrink a weight to 1/e
    task: Mapping[str, Any] = {}  # settings of `task.`


class Examples(ABC):
    """The records of a split, as a task's batches. Loader processes get a pickled copy."""

    def __init__(self, split: Split) -> None:
        self.split = split
        self.longest: int | None = None  # the most tokens that training now reads of a record

    @abstractmethod
    def train_batch(self, indices: Ints, epoch: int, filler: Filler = NO_FILLER) -> Any: ...

    def at(self, progress: float) -> "Examples":
        """As a run trains on them, from 0 at its first step to 1 at its last."""
        return self

    def eval_batches(self, device: torch.device) -> list[Ints]:
        """All records in order."""
        lengths = self.split.lengths.astype(np.int64)
        batch_of_record = starts_of(lengths) // eval_tokens(device)
        return np.split(np.arange(len(lengths)), np.flatnonzero(np.diff(batch_of_record)) + 1)

    def eval_batch(self, indices: Ints) -> Any:
        return self.train_batch(indices, 0)

    def counts(self, indices: Ints) -> list[int]:
        """For each term of the loss, what its sum over these records is divided by."""
        return [len(indices)]

    def counts_from_lengths(self, indices: Ints) -> list[int]:
        """The same or nearly, where that is known without reading other ranks' records."""
        return self.counts(indices)

    @property
    def expansion(self) -> float:
        """How much more memory a token of `batch_tokens` takes than the network's estimate."""
        return 1


class MicroBatch(NamedTuple):
    data: Any
    loss_scales: Tensor  # (terms,) 1 / the whole step's count, so the slices add up to its loss
    seed: int  # for dropout


class EvalBatch(NamedTuple):
    examples: Examples
    indices: Ints


class TrainingStep(Protocol):
    def sum_gradients(self, batch: Any) -> Tensor: ...

    def update(self) -> None: ...


class Task(LightningModule, ABC):
    stage: ClassVar[type[Stage]]
    config_type: ClassVar[type[TaskConfig]] = TaskConfig
    scoring_options: ClassVar[tuple[str, ...]] = ()  # settings of `evaluate` that name no input
    # The settings of `prepare` that mixed folders must share. None refuses `mix.NAME=`.
    same_in_a_mix: ClassVar[tuple[str, ...] | None] = None
    rehearses: ClassVar[bool] = False  # whether the data of a run in `init=` is mixed in by default
    # The presets that a run with no `model=` chooses from, each with the fewest tokens it suits.
    sizes: ClassVar[Mapping[str, float]] = {}
    validates_by_search: ClassVar[bool] = False
    slowness_untrained: ClassVar[float] = 1  # of scoring, against a trained model's

    def __init__(self, model: Model, config: TaskConfig | None = None) -> None:
        super().__init__()
        self.model, self.network = model, cast(Network, model.network)
        self.config = config or self.config_type()
        self.scores: dict[str, float] = {}  # of the latest validation
        self.samples: list[tuple[str, str, str]] = []  # and a few of its outputs
        self._to_validate: list[EvalBatch] = []
        self._step: TrainingStep | None = None

    # What a task defines

    @property
    @abstractmethod
    def monitor(self) -> str:
        """The score that chooses the best model. Only a loss is to be low.

        A stored run that names none goes on with this one, so a later rule goes in `monitor_for`.
        """

    def monitor_for(self, data: PreparedFolder) -> str:
        """That of a new run on this data, unless `monitor=` is given. The run stores it."""
        return self.monitor

    @classmethod
    @abstractmethod
    def architecture(cls, data: PreparedFolder, base: Architecture) -> Architecture:
        """The network for this data, from that of `model=` or of `init=`."""

    @classmethod
    @abstractmethod
    def suggest(
        cls,
        data: PreparedFolder,
        architecture: Architecture,
        pretrained: bool,
        epochs: float | None,
    ) -> Suggestion:
        """`epochs` is the run's length, once that is known."""

    @abstractmethod
    def examples(self, data: PreparedFolder, split: Split, seed: int) -> Examples: ...

    @abstractmethod
    def losses(self, batch: Any) -> tuple[Tensor, Tensor]:
        """The (terms,) summed losses to train on, and the same without regularisers, to report."""

    @abstractmethod
    def eval_step(self, batch: Any, final: bool) -> list[Any]:
        """One plain result for each record. Unless `final`, a cheaper way will do."""

    @abstractmethod
    def metrics(self, results: list[Any]) -> Scores:
        """The scores of a whole split, from the results of its records in order."""

    @abstractmethod
    def evaluate_files(self, reading: dict[str, Any], **scoring: Any) -> Evaluation:
        """Score the raw files that these settings of the stage name."""

    @classmethod
    def start_from_data(cls, model: Model, data: PreparedFolder) -> None:
        """Set the first weights that follow the data. Those of `init=` then replace them."""

    def start_embeddings(self, data: PreparedFolder) -> None:
        """Called once, on a model that is about to train from scratch, so it may take seconds."""

    def calibrate(self, results: list[Any]) -> None:
        """Set what the model takes from validation data, before that is scored in training.

        It may replace results by those that the model now gives.
        """

    def samples_of(self, results: list[Any]) -> list[tuple[str, str, str]]:
        """The input, the reference and the output of a few records, to log at each validation."""
        return []

    # Evaluation without a Trainer

    def evaluate(self, data: PreparedFolder | None, options: dict[str, Any]) -> Evaluation:
        """Score the validation split of `data`, or else the files that `options` name."""
        scoring = {key: value for key, value in options.items() if key in self.scoring_options}
        reading = {key: value for key, value in options.items() if key not in scoring}
        for key in reading:
            if data is not None or key not in self._reading_settings:
                what = f"{data.task} data=" if data else f"a {self.model.task} model"
                raise InputError(f"{key}= does not apply to {what}.")
        if data is None:
            done = self.evaluate_files(reading, **scoring)
        else:
            done = self.evaluate_validation(data, **scoring)
        return dataclasses.replace(done, metrics=self.metrics)

    def as_baseline(self, model: Model) -> "Task":
        """This task for another model, which reads files as this one does."""
        shared = {k: v for k, v in self.model.settings.items() if k in self._reading_settings}
        return type(self)(dataclasses.replace(model, settings=model.settings | shared))

    def evaluate_validation(self, data: PreparedFolder, **scoring: Any) -> Evaluation:
        assert data.valid is not None
        self.model.require_vocabulary_of(data)
        return self.evaluate_split(data, data.valid)

    def evaluate_split(self, data: PreparedFolder, split: Split) -> Evaluation:
        results, name = self.results_of(data, split), validation_name(data)
        return Evaluation(name=name, scores=self.metrics(results), results=results)

    def results_of(self, data: PreparedFolder, split: Split) -> list[Any]:
        examples = self.examples(data, split, seed=0)
        batches = track(examples.eval_batches(self.model.device), "Scoring")
        return self.score(examples.eval_batch, batches, final=True)

    def score(
        self,
        batch_of: Callable[[Ints], Any],
        batches: Iterable[Ints],
        *,
        final: bool,
        precision: Precision | None = None,
        on_all_ranks: bool = False,
    ) -> list[Any]:
        """The results of the batches' records in order. Ranks take whole batches in turn."""
        rank, ranks = (self.global_rank, self.trainer.world_size) if on_all_ranks else (0, 1)
        device, ours = self.model.device, []
        with _without_dropout(self.network), torch.no_grad():
            for indices in islice(batches, rank, None, ranks):
                fit_threads()
                with evaluating(device, precision or self.model.precision):
                    ours.append(self.eval_step(to_device(batch_of(indices), device), final))
        of_ranks = [ours] * ranks
        if ranks > 1:
            with torch.inference_mode(False):
                torch.distributed.all_gather_object(of_ranks, ours)
        turns = zip_longest(*of_ranks, fillvalue=())
        return [result for turn in turns for results in turn for result in results]

    def stage_settings(self, reading: dict[str, Any]) -> dict[str, Any]:
        """How to read raw files: as the model's data was read, unless `reading` says otherwise."""
        stored = {k: v for k, v in self.model.settings.items() if k in self._reading_settings}
        return stored | {"format": None, "encoding": None} | reading

    @property
    def _reading_settings(self) -> set[str]:
        names = {field.name for field in dataclasses.fields(self.stage)}
        return names - {"lowercase", "strip_accents"}  # the vocabulary has its own

    def save(self, folder: str | Path) -> None:
        """Write the present weights as a model folder. Only the first rank does."""
        if self.global_rank == 0:
            save_model(self.model, Path(folder).expanduser())

    # Lightning's hooks

    def train_with(
        self, make_optimizer: Callable[[], OptimizerLRScheduler], step: TrainingStep | None = None
    ) -> None:
        """A run's `step` does the work of the hooks below. A user's own Trainer has none."""
        self._make_optimizer, self._step = make_optimizer, step

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return self._make_optimizer()

    def training_step(self, batch: Any) -> Tensor:
        if self._step is not None:
            return self._step.sum_gradients(batch)
        data, loss_scales, seed = batch
        with seeded(seed, self.device):
            objective, reported = self.losses(data)
        # Lightning averages over ranks and micro-batches, and the scales are made for a sum.
        loss_scales = loss_scales * self.trainer.world_size * self.trainer.accumulate_grad_batches
        self.log("train_loss", (reported.detach() * loss_scales).sum(), prog_bar=True)
        loss: Tensor = (objective * loss_scales).sum()
        return loss

    def backward(self, loss: Tensor, *arguments: Any, **options: Any) -> None:
        if self._step is None:
            super().backward(loss, *arguments, **options)

    def optimizer_step(
        self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None
    ) -> None:
        if self._step is None:
            super().optimizer_step(epoch, batch_idx, optimizer, optimizer_closure)
        else:
            optimizer_closure()
            self._step.update()

    def zero_grad(self, set_to_none: bool = True) -> None:
        if self._step is None:  # a step's gradients must stay where they are
            super().zero_grad(set_to_none)

    def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: Any) -> None:
        self.zero_grad()

    def validation_step(self, batch: EvalBatch) -> None:
        """Every rank gets all batches, of which the Trainer may choose a few."""
        self._to_validate.append(batch)

    def on_validation_epoch_end(self) -> None:
        batches, self._to_validate = self._to_validate, []
        results = self.score(
            batches[0].examples.eval_batch,
            [batch.indices for batch in batches],
            final=False,
            precision=cast(Precision, self.trainer.precision),
            on_all_ranks=True,
        )
        self.calibrate(results)
        self.scores, self.samples = numbers_among(self.metrics(results)), self.samples_of(results)
        named = {f"valid_{key}": value for key, value in self.scores.items()}
        # For callbacks to monitor. A run writes its own log.
        self.log_dict(named, logger=self._step is None, sync_dist=True)


@contextmanager
def _without_dropout(network: nn.Module) -> Iterator[None]:
    was_training = network.training
    network.eval()
    try:
        yield
    finally:
        network.train(was_training)


def numbers_among(scores: Scores) -> dict[str, float]:
    """The scores that can be logged and monitored."""
    return {key: value for key, value in scores.items() if isinstance(value, float)}


def eval_tokens(device: torch.device) -> int:
    return CPU_EVAL_TOKENS if device.type == "cpu" else GPU_EVAL_TOKENS


def power_of_two(value: float, lowest: int, highest: int) -> int:
    return int(np.clip(2 ** round(np.log2(value)), lowest, highest))

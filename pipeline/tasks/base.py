"""What every task provides, and how Lightning drives it."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities import move_data_to_device
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from heedful.pipeline.interchange.folder import save_model
from heedful.pipeline.interchange.model import Model, build_network
from heedful.pipeline.networks.packed import Ints, starts_of
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.stages.base import Stage
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.split import Split
from heedful.preprocessing.utils.progress import track

JUDGED_TOKENS = 8_192  # in one batch of validation
_NOT_FOR_A_MODEL = ("out", "vocabulary", "vocab_size", "valid_size", "workers", "overwrite")
_NOT_ARCHITECTURE = ("dropout", "start")  # trained weights fit whatever these are


class Suggestion(NamedTuple):
    """Settings that suit a corpus and a network, for those that the user leaves open."""

    batch_tokens: int
    epochs: float
    dropout: float
    lr: float  # for AdamW and Muon
    weight_decay: float


class Examples(ABC):
    """The records of a split, as a task's batches. Loader processes get a pickled copy."""

    def __init__(self, split: Split) -> None:
        self.split = split

    @abstractmethod
    def to_train(self, indices: Ints, pass_index: int) -> Any: ...

    def to_judge(self, indices: Ints) -> Any:
        return self.to_train(indices, 0)

    def counts(self, indices: Ints) -> list[int]:
        """For each term of the loss, what its sum over these records is divided by."""
        return [len(indices)]


class MicroBatch(NamedTuple):
    data: Any
    weights: Tensor  # (terms,) 1 / the whole step's count, so that all slices add up to its loss
    seed: int  # for dropout


class JudgedBatch(NamedTuple):
    indices: Ints  # empty on a rank that has run out
    data: Any


class Task(LightningModule, ABC):
    stage: ClassVar[type[Stage]]
    monitor: str  # the score that chooses the best model. Only a loss is to be low

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model, self.network = model, model.network
        self.make_optimizer: Callable[[nn.Module], OptimizerLRScheduler] = lambda network: (
            torch.optim.AdamW(network.parameters())
        )
        self.logs_itself = False  # in a run, a callback keeps the log
        self.scores: dict[str, Any] = {}  # of the latest validation
        self._judged: dict[int, Any] = {}

    # What a task defines

    @classmethod
    @abstractmethod
    def architecture(cls, data: PreparedFolder, preset: dict[str, Any]) -> dict[str, Any]:
        """The network for this data, from a `model=` preset or the architecture of `init=`."""

    @classmethod
    @abstractmethod
    def suggest(
        cls, data: PreparedFolder, architecture: dict[str, Any], tuning: bool, passes: float | None
    ) -> Suggestion:
        """`tuning` tells that the weights are trained already; `passes` is the user's choice."""

    @abstractmethod
    def examples(self, data: PreparedFolder, split: Split, seed: int) -> Examples: ...

    @abstractmethod
    def losses(self, batch: Any) -> tuple[Tensor, Tensor]:
        """The (terms,) summed losses to train on, and the same without regularisers, to report."""

    @abstractmethod
    def judge(self, batch: Any, final: bool) -> list[Any]:
        """One plain value for each record. Unless `final`, a cheaper way will do."""

    @abstractmethod
    def metrics(self, judged: list[Any]) -> dict[str, Any]:
        """The scores of a whole split, from what `judge` gave, in the records' order."""

    @classmethod
    def take_weights(cls, model: Model, init: Model) -> None:
        model.network.load_state_dict(init.network.state_dict())

    # A new model

    @classmethod
    def architecture_for(
        cls, data: PreparedFolder, asked: dict[str, Any], init: Model | None
    ) -> dict[str, Any]:
        """From the user's `model` settings, and the checkpoint to start from if there is one."""
        if init is not None:
            require_vocabulary(init, data)
            return cls.architecture(data, cls.inherited_preset(init, asked))
        if not isinstance(asked.get("network"), str):
            raise InputError("The model's settings need a network, or a _target_ for your own.")
        return cls.architecture(data, asked)

    @classmethod
    def new_model(
        cls, data: PreparedFolder, architecture: dict[str, Any], init: Model | None
    ) -> Model:
        private = (*cls.stage.file_settings, *_NOT_FOR_A_MODEL)
        model = Model(
            task=data.task,
            architecture=architecture,
            network=build_network(architecture),
            vocabulary=data.vocabulary,
            target_vocabulary=data.target_vocabulary,
            settings={key: value for key, value in data.settings.items() if key not in private},
            info=data.info,
        )
        if init is not None:
            cls.take_weights(model, init)
        return model

    @classmethod
    def inherited_preset(cls, init: Model, asked: dict[str, Any]) -> dict[str, Any]:
        """The architecture of `init=`, which `model` settings may repeat but not change."""
        for key, value in asked.items():
            found = init.architecture.get(key)
            if key == "network":  # "bert" stands for BERT with any head
                value, found = value.partition("_")[0], str(found).partition("_")[0]
            if key not in _NOT_ARCHITECTURE and value != found:
                raise InputError(
                    f"model.{key}={value} contradicts init={init.origin}, which has {found}. "
                    "The checkpoint sets the architecture: leave the model settings out."
                )
        return init.architecture

    def save(self, folder: str | Path) -> None:
        """Write the present weights as a model folder. Only the first rank does."""
        if self.global_rank == 0:
            save_model(self.model, Path(folder).expanduser())

    # Scoring without a Trainer

    @torch.no_grad()
    def score_split(self, data: PreparedFolder, split: Split) -> dict[str, Any]:
        examples, judged = self.examples(data, split, seed=0), []
        for indices in track(judged_batches(split.lengths), "Scoring"):
            batch = move_data_to_device(examples.to_judge(indices), self.model.device)
            judged += self.judge(batch, final=True)
        return self.metrics(judged)

    @abstractmethod
    def evaluate(self, data: PreparedFolder | None, **options: Any) -> dict[str, Any]:
        """Score the validation split of `data`, or raw files that the stage's `options` name."""

    def score_validation(self, data: PreparedFolder, options: dict[str, Any]) -> dict[str, Any]:
        if options:
            raise InputError(f"{next(iter(options))}= does not apply to {data.task} data=.")
        assert data.valid is not None
        require_vocabulary(self.model, data)
        return self.score_split(data, data.valid)

    def stage_settings(self, options: dict[str, Any]) -> dict[str, Any]:
        """How to read raw files: as the model's data was read, except for `options`."""
        known = {field.name for field in dataclasses.fields(self.stage)}
        known -= {"lowercase", "strip_accents"}  # the vocabulary has its own
        if unknown := [key for key in options if key not in known]:
            raise InputError(f"{unknown[0]}= does not apply to a {self.model.task} model.")
        settings = {key: value for key, value in self.model.settings.items() if key in known}
        return settings | {"format": None, "encoding": None} | options

    # Lightning's hooks

    def training_step(self, batch: MicroBatch) -> dict[str, Tensor]:
        torch.default_generator.manual_seed(batch.seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(batch.seed)
        objective, reported = self.losses(batch.data)
        # Lightning averages over ranks and micro-batches, and the weights are made for a sum.
        slices = self.trainer.world_size * self.trainer.accumulate_grad_batches
        share = (reported.detach() * batch.weights).sum()
        if self.logs_itself:
            self.log("train_loss", share * slices, prog_bar=True)
        return {"loss": (objective * batch.weights).sum() * slices, "share": share}

    def validation_step(self, batch: JudgedBatch) -> None:
        if len(batch.indices):
            judged = self.judge(batch.data, final=False)
            self._judged.update(zip(batch.indices.tolist(), judged, strict=True))

    def on_validation_epoch_end(self) -> None:
        of_ranks = [self._judged] * self.trainer.world_size
        if self.trainer.world_size > 1:
            with torch.inference_mode(False):
                torch.distributed.all_gather_object(of_ranks, self._judged)
        pooled = {index: value for judged in of_ranks for index, value in judged.items()}
        self._judged = {}
        metrics = self.metrics([pooled[index] for index in sorted(pooled)])
        self.scores = {key: value for key, value in metrics.items() if isinstance(value, float)}
        named = {f"valid_{key}": value for key, value in self.scores.items()}
        self.log_dict(named, logger=self.logs_itself, sync_dist=True)  # callbacks may monitor them

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return self.make_optimizer(self.network)


def judged_batches(lengths: Ints) -> list[Ints]:
    """All records in order, about JUDGED_TOKENS at a time."""
    batch_of_record = starts_of(lengths.astype(np.int64)) // JUDGED_TOKENS
    return np.split(np.arange(len(lengths)), np.flatnonzero(np.diff(batch_of_record)) + 1)


def require_vocabulary(model: Model, data: PreparedFolder) -> None:
    for ours, theirs in (
        (model.vocabulary, data.vocabulary),
        (model.target_vocabulary, data.target_vocabulary),
    ):
        if ours.fingerprint != theirs.fingerprint:
            raise InputError(
                f"The vocabulary of {data.path} ({len(theirs):,} tokens) is not that of "
                f"{model.origin} ({len(ours):,} tokens), so the same ids mean other tokens. "
                f"Prepare the data with vocabulary={model.origin}."
            )


def power_of_two(value: float, lowest: int, highest: int) -> int:
    return int(np.clip(2 ** round(np.log2(value)), lowest, highest))

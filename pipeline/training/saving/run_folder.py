"""The run folder: who may write to it, and whether a command may go on with the run in it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from heedful.pipeline.interchange.config_file import CONFIG_FILE, stored_config
from heedful.pipeline.interchange.folder import MODEL_FILES, MODEL_FOLDER, files_of_model
from heedful.pipeline.schema import defaults, flattened
from heedful.pipeline.tasks.base import TaskConfig
from heedful.pipeline.training.data.mixing import Mixed
from heedful.pipeline.training.saving.checkpoints import KEPT, read_checkpoint
from heedful.pipeline.training.settings import CONFIG_HEADING
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.writing import (
    blocked_folder,
    refuse_others,
    reporting_failure_to_write,
    working_on,
)

_MAY_CHANGE = """
    data mix out overwrite minutes workers micro_batch_tokens compile cuda_graphs checkpoint_every
    keep_every log_every callbacks loggers task._target_ trainer.max_steps trainer.max_epochs
    trainer.accelerator trainer.devices trainer.num_nodes trainer.strategy
    trainer.activation_checkpointing
""".split()  # noqa: SIM905
_MAY_CHANGE_IN_A_BRANCH = ["resume", "seed", "optimizer.lr", "schedule.decay", "schedule.floor"]
_BOARD_FILES = ("events.out.tfevents.*", "hparams.yaml")
_WAY_OUT = "Choose another out=, or add overwrite=true to start anew."


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.yaml"
        self.metrics_csv = self.path / "metrics.csv"
        self.metrics_json = self.path / "metrics.json"
        self.curves = self.path / "curves.png"
        self.report = self.path / "report.html"
        self.tensorboard = self.path / "tensorboard"
        self.checkpoint = self.path / "checkpoints" / "last.ckpt"
        self.model = self.path / MODEL_FOLDER

    def checkpoint_for(self, resume: str | None, overwrite: bool) -> Path | None:
        """Its own, or else the one that `resume=` branches off from."""
        kept = None if resume is None else Path(resume).expanduser()
        if kept is not None and kept.resolve().parent == self.checkpoint.parent.resolve():
            raise InputError(f"resume={resume} needs a new out=, so that its own run stays whole.")
        if self.checkpoint.is_file() and not overwrite:
            return self.checkpoint
        if kept is not None and not kept.is_file():
            raise InputError(f"resume={resume} is no file. Name a RUN/checkpoints/step-N.ckpt.")
        return kept

    def training_data(self, kept: Path | None = None) -> list[Mixed]:
        """What the run here trained on, as far as it is still there. `data=` has the empty name."""
        try:
            run = read_checkpoint(kept or self.checkpoint, lazily=True)["run"]
        except InputError:  # a model does not need it
            return []
        given, found = run["resolved"], []
        paths, fingerprints = (
            {"": given["data"]} | given["mix"],
            {"": run["fingerprint"]} | run["mix"],
        )
        shares = {"": 1 - sum(given["share"].values())} | given["share"]
        for name, path in paths.items():
            # A relative path was meant from where `train` ran: mostly here, or above the run.
            for start in Path(), *self.path.resolve().parents:
                with suppress(InputError, OSError):
                    folder = PreparedFolder.open(start / Path(path).expanduser())
                    if folder.fingerprint == fingerprints[name]:
                        found.append(Mixed(name, folder, shares[name]))
                        break
        return found

    def earlier_checkpoint(
        self,
        given: dict[str, Any],
        task_config: type[TaskConfig],
        fingerprint: str,
        of_mix: dict[str, str],
    ) -> dict[str, Any] | None:
        """The checkpoint to go on from, if there is one and these settings may."""
        if (path := self.checkpoint_for(given["resume"], given["overwrite"])) is None:
            return None
        checkpoint, is_own = read_checkpoint(path, lazily=True), path == self.checkpoint
        run, holder = checkpoint["run"], self.path if is_own else path
        way_out = _WAY_OUT if is_own else "Give what that run had."
        free = _MAY_CHANGE if is_own else _MAY_CHANGE + _MAY_CHANGE_IN_A_BRANCH
        changed = [] if run["fingerprint"] == fingerprint else [given["data"]]
        for name, found in of_mix.items():  # a folder that comes or goes shows in the shares
            if run["mix"].get(name, found) != found:
                changed.append(given["mix"][name])
        if changed:
            raise InputError(
                f"{holder} holds a run on other data than {changed[0]} has now. {way_out}"
            )
        stored = run["resolved"] | {"task": defaults(task_config) | run["resolved"]["task"]}
        now, before, resolved = flattened(given), flattened(run["given"]), flattened(stored)
        changes = [
            f"{key} ({_shown(resolved.get(key))} to {_shown(now.get(key))})"
            for key in now | before
            if now.get(key) not in (before.get(key), resolved.get(key))
            and not any(f"{key}.".startswith(f"{each}.") for each in free)
        ]
        if changes:
            raise InputError(
                f"{holder} holds a run with other settings: {', '.join(changes[:6])}. {way_out}"
            )
        return checkpoint

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Also refuses a folder in which the run would write over, or through, a user's files."""
        with working_on(self.path, self.path / ".run.partial", busy="Another run"):
            deep = self._names(self.checkpoint, self.model / "any", self.tensorboard / "any")
            others = [blocked_folder(self.path, name) for name in deep]
            if (parameters := self.tensorboard / "hparams.yaml").is_symlink():
                others += self._names(parameters)  # Lightning writes it, and follows links
            if os.path.lexists(self.config) and not self._has_our_config():
                others += self._names(self.config)
            refuse_others(self.path, filter(None, others))
            yield

    def start_anew(self, overwrite: bool, config: str) -> None:
        """Remove the files that an earlier run wrote. All others stay."""
        files = [self.metrics_json, self.checkpoint, self.metrics_csv, self.curves]
        of_model = [self.model / name for name in files_of_model(self.model)]
        with reporting_failure_to_write(self.path):
            if self._has_our_config() or self._has_our_checkpoint():
                if not of_model and stored_config(self.model):
                    refuse_others(self.path, self._names(self.model / CONFIG_FILE))
                files += of_model or [self.model / name for name in MODEL_FILES]  # a damaged one
                files += [file for name in _BOARD_FILES for file in self.tensorboard.glob(name)]
                kept = self.checkpoint.parent.glob(KEPT.format("*"))
                files += [file for file in kept if re.fullmatch(KEPT.format(r"\d+"), file.name)]
            else:
                files += [*self.tensorboard.glob("*"), *([] if of_model else self.model.glob("*"))]
                refuse_others(self.path, self._names(*filter(os.path.lexists, files)))
                files = of_model
            # The config goes last, since it shows whose the others are.
            found = [file for file in (*files, self.config) if os.path.lexists(file)]
            refuse_others(self.path, self._names(*(file for file in found if file.is_dir())))
            if found and not overwrite and not self._died_before_saving(config):
                raise InputError(
                    f"{self.path} holds {self._names(*found)[0]}, and no checkpoint to go on from. "
                    + _WAY_OUT
                )
            for file in found:
                file.unlink()

    def _names(self, *files: Path) -> list[str]:
        return [file.relative_to(self.path).as_posix() for file in files]

    def _has_our_config(self) -> bool:
        return self.config.is_file() and self.config.read_bytes().startswith(
            CONFIG_HEADING.encode()
        )

    def _has_our_checkpoint(self) -> bool:
        with suppress(InputError):
            return self.checkpoint.is_file() and bool(read_checkpoint(self.checkpoint, lazily=True))
        return False

    def _died_before_saving(self, config: str) -> bool:
        if self.metrics_json.exists() or not self._has_our_config():
            return False
        has_model = any(os.path.lexists(self.model / name) for name in MODEL_FILES)
        return not has_model or self.config.read_bytes() == config.encode()


def _shown(value: object) -> str:
    return "unset" if value is None else str(value)

"""The run folder: who may write to it, and whether a command may go on with the run in it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from heedful.pipeline.interchange.folder import MODEL_FOLDER
from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.schema import as_dict, checked, defaults
from heedful.pipeline.tasks.base import TaskConfig
from heedful.pipeline.training.checkpoints import read_checkpoint
from heedful.pipeline.training.settings import Settings
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.storage.writing import reporting_failure_to_write

_MAY_CHANGE = (
    *("data", "out", "overwrite", "workers", "micro_batch_tokens", "checkpoint_every", "log_every"),
    *("callbacks", "loggers", "trainer.max_steps", "trainer.max_epochs", "trainer.accelerator"),
    *("trainer.devices", "trainer.num_nodes", "trainer.strategy"),
    *("trainer.activation_checkpointing", "task._target_", "compile", "cuda_graphs"),
)
CONFIG_HEADING = "# The settings of this heedful run"  # tells our config.yaml from a user's
_WAY_OUT = "Choose another out=, or add overwrite=true to start anew."


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.yaml"
        self.metrics_csv = self.path / "metrics.csv"
        self.metrics_json = self.path / "metrics.json"
        self.curves = self.path / "curves.png"
        self.tensorboard = self.path / "tensorboard"
        self.checkpoint = self.path / "checkpoints" / "last.ckpt"
        self.model = self.path / MODEL_FOLDER

    def earlier_checkpoint(
        self, given: dict[str, Any], task_config: type[TaskConfig], fingerprint: str
    ) -> dict[str, Any] | None:
        """The checkpoint to go on from, if there is one and these settings may."""
        if given["overwrite"] or not self.checkpoint.is_file():
            return None
        checkpoint = read_checkpoint(self.checkpoint, lazily=True)
        run = checkpoint["run"]
        if run["fingerprint"] != fingerprint:
            raise InputError(
                f"{self.path} holds a run on other data than {given['data']} has now. {_WAY_OUT}"
            )
        # A setting that was added since has its class's default.
        stored = as_dict(checked(Settings, run["resolved"]))
        stored["task"] = defaults(task_config) | stored["task"]
        stored["model"] = Architecture.stored(stored["model"]).as_dict()
        now, before, resolved = _flat(given), _flat(run["given"]), _flat(stored)
        changes = [
            f"{key} ({_shown(resolved.get(key))} to {_shown(now.get(key))})"
            for key in now | before
            if now.get(key) not in (before.get(key), resolved.get(key))
            and not any(f"{key}.".startswith(f"{free}.") for free in _MAY_CHANGE)
        ]
        if changes:
            raise InputError(
                f"{self.path} holds a run with other settings: {', '.join(changes[:6])}. {_WAY_OUT}"
            )
        return checkpoint

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = FileLock(self.path / ".lock", blocking=False)
        with reporting_failure_to_write(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise InputError(
                    f"Another run is writing to {self.path}. Stop it, or choose another out=."
                ) from None
        try:
            yield
        finally:
            lock.release()

    def start_anew(self, overwrite: bool, config: str) -> None:
        """Clear what an earlier run left. Files of other names stay."""
        ours = [self.metrics_json, self.checkpoint, self.model, self.metrics_csv, self.curves]
        found = [path for path in (*ours, self.tensorboard, self.config) if path.exists()]
        with reporting_failure_to_write(self.path):
            if found and not overwrite and not self._died_before_saving(config):
                raise InputError(
                    f"{self.path} holds {found[0].name}, and no checkpoint to go on from. "
                    + _WAY_OUT
                )
            for path in found:
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def _died_before_saving(self, config: str) -> bool:
        if self.metrics_json.exists() or not self.config.is_file():
            return False
        written = self.config.read_bytes()
        if self.model.exists():
            return written == config.encode()
        return written.startswith(CONFIG_HEADING.encode())


def _flat(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= (
            _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat


def _shown(value: object) -> str:
    return "unset" if value is None else str(value)

"""The presets of conf/, apart from any command line."""

from pkgutil import resolve_name
from typing import Any

import yaml

from heedful.pipeline.commands.hydra.files import ConfigFiles, resolved, unknown_preset
from heedful.pipeline.commands.usage import CONF, presets
from heedful.preprocessing.errors import InputError


def default_settings(task: str) -> dict[str, Any]:
    """What `train` takes for this task where nothing is given."""
    settings: dict[str, Any] = resolved(ConfigFiles("train").compose([f"task={task}"]))
    del settings["prepare"]
    return settings


def read_preset(group: str, name: str) -> dict[str, Any]:
    if name not in presets(group):
        raise unknown_preset(group, name, presets(group))
    return dict(resolved(ConfigFiles("train").compose([f"{group}={name}"]), group))


def keys_of_presets(group: str) -> set[str]:
    return {key for name in presets(group) for key in as_written(group, name)}


def task_target(section: str, task: str) -> str:
    """The class that a task's file names in its section "prepare" or "task"."""
    if task not in presets("task"):
        raise InputError(f"This heedful has no task '{task}'. Upgrade heedful.")
    return str(as_written("task", task)[section]["_target_"])


def task_class(section: str, task: str, target: str | None = None) -> Any:
    """That class, or the `target` in its place."""
    ours = task_target(section, task)
    # The config.yaml of a run of format version 1 names ours without the package.
    return resolve_name(ours if target is None or ours == f"heedful.{target}" else target)


def as_written(group: str, name: str) -> Any:
    return yaml.safe_load((CONF / group / f"{name}.yaml").read_bytes())

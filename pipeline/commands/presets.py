"""The files of conf/, read as plain YAML."""

import difflib
from collections.abc import Sequence
from functools import cache
from pkgutil import resolve_name
from typing import Any

import yaml

from heedful.pipeline.commands.usage import CONF, presets
from heedful.preprocessing.errors import InputError

_EXTRAS = {"submitit_slurm": "submitit", "submitit_local": "submitit", "optuna": "optuna"}


def read_preset(group: str, name: str) -> dict[str, Any]:
    if name not in presets(group):
        raise unknown_preset(group, name, presets(group))
    preset = _read(f"{group}/{name}")
    for base in preset.pop("defaults", [])[:-1]:  # files of its group, and last `_self_`
        preset = read_preset(group, base) | preset
    return preset


def read_task(name: str) -> dict[str, Any]:
    """The file that ties a task's name to its stage and its module."""
    if name not in presets("task"):
        raise InputError(f"This heedful has no task '{name}'. Upgrade heedful.")
    return _read(f"task/{name}")


def default_preset(group: str, task: str) -> str:
    """The choice of train.yaml, unless the task's file overrides it."""
    entries = [*_read("train")["defaults"], *read_task(task).get("defaults", [])]
    chosen = {key: name for entry in entries if entry != "_self_" for key, name in entry.items()}
    return str(chosen.get(f"override /{group}", chosen[group]))


@cache
def default_settings(task: str) -> dict[str, Any]:
    """What `train` takes for this task where nothing is given."""
    groups = ("model", "optimizer", "schedule", "trainer")
    chosen = {group: read_preset(group, default_preset(group, task)) for group in groups}
    own = {key: value for key, value in read_task(task).items() if key != "prepare"}
    settings = _read("train") | chosen
    for key, value in own.items():
        settings[key] = settings.get(key, {}) | value if isinstance(value, dict) else value
    return settings


def unknown_preset(group: str, name: str, known: Sequence[str]) -> InputError:
    nearest = difflib.get_close_matches(name, known, n=1)
    hint = f" Did you mean {nearest[0]}?" if nearest else ""
    if name in _EXTRAS:
        hint = f" Install it with `pip install 'heedful[{_EXTRAS[name]}]'`."
    return InputError(f"{group}={name} is unknown.{hint} Choose from: {', '.join(known)}.")


def _read(name: str) -> dict[str, Any]:
    return dict(yaml.safe_load((CONF / f"{name}.yaml").read_text(encoding="utf-8")))


def task_class(section: str, task: str, target: str | None = None) -> Any:
    """The class of a task's section "prepare" or "task", or the `target` in its place."""
    ours = read_task(task)[section]["_target_"]
    # A YAML file that was copied from a run of format version 1 may name ours without the package.
    return resolve_name(ours if target is None or ours == f"heedful.{target}" else target)

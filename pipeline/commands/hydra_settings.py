"""Hydra's own settings and flags. Each works, or is refused by name."""

from collections.abc import Iterable
from typing import Any

from omegaconf import DictConfig, OmegaConf

from heedful.pipeline.schema import flattened
from heedful.preprocessing.errors import InputError

_IN_ANY_RUN = ("mode", "searchpath", "job.name", "job.num")
_IN_A_SWEEP = ("launcher", "sweeper", "sweep.subdir", "callbacks", "job.env_set", "job.env_copy")
_FILLED_IN = ("runtime", "overrides", "job.config_name", "job.override_dirname")
_AS_WE_DO = (("hydra.job.chdir", False), ("hydra.output_subdir", None))
_INSTEAD = {
    **dict.fromkeys(("run", "sweep"), "Give the folder as out=."),
    "job.chdir": "Paths start from where the command is run.",
    "job.config": "hydra.sweep.subdir names the folders of a sweep.",
    "output_subdir": "A run's settings are in its config.yaml.",
    **dict.fromkeys(("verbose", "job_logging", "hydra_logging"), "Logs go to standard error."),
}
UNUSED_FLAGS = {
    **dict.fromkeys(("--info", "-i", "--package", "-p"), "--cfg job prints the settings."),
    "--hydra-help": "--cfg hydra prints Hydra's settings.",
    **dict.fromkeys(("--shell-completion", "-sc"), "--help lists the settings."),
    "--experimental-rerun": "The same command again goes on with a run.",
}


def changed_settings(config: DictConfig, bare: DictConfig, typed: Iterable[str]) -> list[str]:
    """The keys under `hydra` that a file or the command line has changed, the typed ones first."""
    now, before = _leaves(config), _leaves(bare)
    changed = [
        key
        for key in now | before
        if now.get(key) != before.get(key)
        and not _within(key, _FILLED_IN)
        and (key, now.get(key)) not in _AS_WE_DO
    ]
    return [key for key in typed if key in changed or _within(key, _FILLED_IN)] + changed


def refuse_unused(keys: Iterable[str], *, sweeps: bool) -> None:
    for key in keys:
        if _within(key, _IN_ANY_RUN) or (sweeps and _within(key, _IN_A_SWEEP)):
            continue
        if _within(key, _IN_A_SWEEP):
            raise InputError(
                f"{key} is for sweeps of `heedful train`. Add --multirun, even for one run, or "
                "hydra.mode=RUN to run here without it."
            )
        advice = [text for part, text in _INSTEAD.items() if _within(key, [part])]
        raise InputError(f"heedful does not use {key}. {advice[0] if advice else 'Leave it out.'}")


def _within(key: str, parts: Iterable[str]) -> bool:
    return any(f"{key.replace('/', '.')}.".startswith(f"hydra.{part}.") for part in parts)


def _leaves(config: DictConfig) -> dict[str, Any]:
    groups = {key: to for key, to in config.hydra.runtime.choices.items() if key[:6] == "hydra/"}
    return groups | flattened({"hydra": OmegaConf.to_container(config.hydra)})

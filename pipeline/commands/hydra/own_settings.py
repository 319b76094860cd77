"""Hydra's own settings and flags. Each works, or is refused by name."""

from collections.abc import Iterable, Mapping
from typing import Any

from omegaconf import DictConfig, OmegaConf

from heedful.pipeline.commands.hydra.files import ConfigFiles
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


def refuse_unused(verb: str, config: DictConfig, typed: Mapping[str, str]) -> None:
    """`typed` has the `hydra` keys of the command line. They are named before those of a file."""
    if verb != "train" and typed.get("hydra.mode") == "MULTIRUN":
        raise InputError("--multirun works with `heedful train` only.")
    now, before = _leaves(config), _leaves(ConfigFiles(None).compose())
    for key in dict.fromkeys([*typed, *now, *before]):
        changed = now.get(key) != before.get(key) and (key, now.get(key)) not in _AS_WE_DO
        if _within(key, _FILLED_IN):
            changed = key in typed
        if not changed or _within(key, _IN_ANY_RUN):
            continue
        if not _within(key, _IN_A_SWEEP):
            advice = (text for part, text in _INSTEAD.items() if _within(key, [part]))
            raise InputError(f"heedful does not use {key}. {next(advice, 'Leave it out.')}")
        # The file of another command may serve `train` too.
        if config.hydra.mode is None if verb == "train" else key in typed:
            raise InputError(
                f"{key} is for sweeps of `heedful train`. Add --multirun, even for one run, or "
                "hydra.mode=RUN to run here without it."
            )


def _within(key: str, parts: Iterable[str]) -> bool:
    return any(f"{key.replace('/', '.')}.".startswith(f"hydra.{part}.") for part in parts)


def _leaves(config: DictConfig) -> dict[str, Any]:
    groups = {key: to for key, to in config.hydra.runtime.choices.items() if key[:6] == "hydra/"}
    return groups | flattened({"hydra": OmegaConf.to_container(config.hydra)})

"""Composing the YAML files: ours, and those of --config-path and --config-dir."""

import copy
import difflib
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from heedful.pipeline.commands.hydra.internals import (
    Loader,
    apply_values,
    as_hydra_1_3,
    as_running_job,
)
from heedful.pipeline.commands.usage import CONF
from heedful.preprocessing.errors import InputError

log = logging.getLogger(__name__)

GROUPS = ("task", "model", "optimizer", "schedule", "trainer", "experiment")
_OVER_OURS = "_heedful_root"
_EXTRAS = {"submitit_slurm": "submitit", "submitit_local": "submitit", "optuna": "optuna"}
_SWEEPERS_TABLE = re.compile(r"\+*hydra\.sweeper\.(params|search_space)[.=]")


@dataclass(frozen=True)
class ConfigFiles:
    verb: str | None  # None gives Hydra's own settings alone
    path: Path | None = None  # searched before ours
    dir: Path | None = None  # and after ours
    name: str | None = None

    @property
    def flags(self) -> list[str]:
        given = {"path": self.path, "dir": self.dir, "name": self.name}
        return [f"--config-{flag}={value}" for flag, value in given.items() if value]

    @cached_property
    def loader(self) -> Loader:
        return Loader(self.path, self.dir)

    def compose(self, overrides: Sequence[str] = ()) -> DictConfig:
        """The command's root file under the overrides, but for those that sweep."""
        with _explaining(), as_hydra_1_3():
            if self.flags or re.search("searchpath|env_copy", " ".join(overrides)):  # may change
                config = self._compose(tuple(overrides))
            else:  # merging the files takes far longer than changing values
                values = list(filter(_is_value, overrides))
                choices = tuple(each for each in overrides if each not in values)
                config = copy.deepcopy(_cached(self, choices))
                config.hydra.runtime.cwd = str(Path.cwd())
                apply_values(config, values, overrides)
            for group in *GROUPS, "prepare":
                if group in config and not OmegaConf.is_dict(config[group]):
                    raise _no_group(group, config[group])
        return config

    def own_group(self, group: str) -> dict[str, Any]:
        """As the user's root file has it."""
        values = self.loader.read(self.name) if self.name else {}
        if not isinstance(values, dict):
            raise InputError(f"{self.name}.yaml holds a list. Write each setting as KEY: VALUE.")
        if not isinstance(own := values.get(group, {}), dict):
            raise _no_group(group, own)
        return own

    def name_a_model(self, task: str, experiment: str | None) -> bool:
        """Whether the experiment or the user's root file does, in its defaults."""
        if not (experiment or self.flags):
            return False
        choices = [f"task={task}", *([f"experiment={experiment}"] if experiment else [])]
        with _explaining(), as_hydra_1_3():
            if (root := self._root()) != _OVER_OURS and self._has_own_root:
                return True  # it holds a copy of ours, which lists a model
            return self.loader.file_that_overrides("model", root, choices) not in (
                None,
                f"task/{task}",
            )

    def root_sets(self, key: str) -> bool:
        return bool(self.name and key in self.loader.read(self.name))

    def root_starts_with(self, heading: str) -> bool:
        files = (folder / f"{self.name}.yaml" for folder in (self.path, self.dir) if folder)
        return any(x.is_file() and x.read_bytes().startswith(heading.encode()) for x in files)

    def warn_of_hidden(self, config: DictConfig) -> None:
        if self.dir is None or self.dir == self.path:
            return
        chosen = [f"{group}/{name}" for group, name in config.hydra.runtime.choices.items()]
        for name in self.name or self.verb, *chosen:
            if all((folder / f"{name}.yaml").is_file() for folder in (self.dir, CONF)):
                log.warning(
                    f"{self.dir / str(name)}.yaml is not read, because heedful has a file of that "
                    "name. Rename it, or give its folder as --config-path."
                )

    def _compose(self, overrides: tuple[str, ...]) -> DictConfig:
        ours = ["hydra/output=heedful"]
        for override in overrides:
            if table := _SWEEPERS_TABLE.match(override):  # OmegaConf cannot add to it while null
                ours.append(f"hydra.sweeper={{{table[1]}:{{}}}}")
        return self.loader.load_configuration(self._root(), [*ours, *overrides], RunMode.MULTIRUN)

    @property
    def _has_own_root(self) -> bool:
        return bool(self.name or (self.path and (self.path / f"{self.verb}.yaml").is_file()))

    def _root(self) -> str | None:
        """A user's file goes over the command's root file, unless it holds that or a copy."""
        if not self._has_own_root:
            return self.verb
        name = str(self.name or self.verb)
        if self.loader.read(name) is None:
            folders = " or ".join(str(each) for each in (self.path, self.dir) if each)
            raise InputError(
                f"--config-name: there is no {name}.yaml in {folders or 'heedful'}. Give the "
                "file's folder as --config-path."
            )
        self.own_group("hydra")  # Hydra takes it to be one
        with suppress(HydraException):  # as when it overrides a preset that only ours chooses
            if "task" in self.loader.groups_of(name):
                return name
        ours = OmegaConf.load(CONF / f"{self.verb}.yaml")
        assert isinstance(ours, DictConfig)
        ours.defaults = [*ours.get("defaults", ["_self_"]), name]
        ConfigStore.instance().store(_OVER_OURS, ours)
        return _OVER_OURS


_cached = lru_cache(maxsize=64)(ConfigFiles._compose)  # our own files do not change


def resolved(config: DictConfig, key: str | None = None) -> Any:
    """All but the `hydra` node as plain values, or one key's; None if that one is not set."""
    config.hydra.runtime.output_dir = "${out}"
    with _explaining(), as_running_job(config):
        if key is not None:
            return _plain(OmegaConf.select(config, key))
        return {
            name: "???" if OmegaConf.is_missing(config, name) else _plain(config[name])
            for name in config
            if name != "hydra"
        }


def escaped(text: str) -> str:
    """So that OmegaConf sees no interpolation in it."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def unknown_preset(group: str, name: str, known: Sequence[str]) -> InputError:
    nearest = difflib.get_close_matches(name, known, n=1)
    hint = f" Did you mean {nearest[0]}?" if nearest else ""
    if name in _EXTRAS:
        hint = f" Install it with `pip install 'heedful[{_EXTRAS[name]}]'`."
    return InputError(f"{group}={name} is unknown.{hint} Choose from: {', '.join(known)}.")


def _is_value(override: str) -> bool:
    """It chooses no preset, and leaves Hydra's own settings alone."""
    key, _, value = override.lstrip("+~").partition("=")
    if key in GROUPS:
        return value.startswith("{")
    return not re.search(r"^hydra\b|[/@]", key)


def _no_group(group: str, value: object) -> InputError:
    if isinstance(value, str) and group in GROUPS:
        return InputError(
            f"In a YAML file, choose {group}={value} under `defaults:`, as "
            f"`- override /{group}: {value}`."
        )
    return InputError(
        f"In a YAML file, `{group}:` needs settings under it. Add some, or remove it."
    )


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except yaml.YAMLError as error:
        raise InputError(f"Cannot read the YAML: {' '.join(str(error).split())}") from error
    except RecursionError:
        raise InputError("A YAML file names itself in its defaults. Rename it.") from None
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        if isinstance(error, MissingConfigException) and error.options is not None:
            path = str(error.missing_cfg_file)
            group, _, name = path.rpartition("/") if path[:6] == "hydra/" else path.partition("/")
            raise unknown_preset(group, name, error.options) from error
        first_line = (str(error) or str(error.__cause__)).strip().partition("\n")[0]
        raise InputError(f"Cannot apply the settings: {first_line}") from error
    except KeyError as error:
        raise InputError(f"hydra.job.env_copy names {error}, which is not set.") from error


def _plain(value: Any) -> Any:
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value

"""Where Hydra finds the YAML files: ours, and those of --config-path and --config-dir."""

import copy
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from heedful.pipeline.commands.usage import CONF
from heedful.preprocessing.errors import InputError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ConfigFiles:
    """Hydra's global instance is left alone, since a program that calls us may be using it."""

    verb: str
    path: Path | None = None  # searched before ours
    dir: Path | None = None  # and after ours
    name: str | None = None

    @property
    def flags(self) -> list[str]:
        given = {"path": self.path, "dir": self.dir, "name": self.name}
        return [f"--config-{flag}={value}" for flag, value in given.items() if value]

    @property
    def search_path(self) -> ConfigSearchPath:
        search = create_config_search_path(f"file://{CONF}")
        for folder, before in (self.path, "main"), (self.dir, "schema"):
            if folder is not None:
                search.prepend("command-line", f"file://{folder}", SearchPathQuery(provider=before))
        return search

    @cached_property
    def loader(self) -> ConfigLoaderImpl:
        return ConfigLoaderImpl(self.search_path)

    def load(self, overrides: Sequence[str], *, bare: bool = False) -> DictConfig:
        """With the `hydra` node, or if `bare` that alone. It skips overrides that sweep."""
        if bare or self.flags or any("hydra" in each.partition("=")[0] for each in overrides):
            return self._load(overrides, bare)
        config = copy.deepcopy(_of_our_files(self.verb, tuple(overrides)))
        config.hydra.runtime.cwd = str(Path.cwd())
        return config

    def own_group(self, group: str) -> dict[str, Any]:
        """As the user's root file has it."""
        loaded = self.loader.repository.load_config(self.name) if self.name else None
        values = OmegaConf.to_container(loaded.config) if loaded else {}
        if not isinstance(values, dict):
            raise InputError(f"{self.name}.yaml holds a list. Write each setting as KEY: VALUE.")
        if not isinstance(own := values.get(group, {}), dict):
            raise no_group(group, own)
        return own

    def root_starts_with(self, heading: str) -> bool:
        files = (folder / f"{self.name}.yaml" for folder in (self.path, self.dir) if folder)
        return any(x.is_file() and x.read_bytes().startswith(heading.encode()) for x in files)

    def _load(self, overrides: Sequence[str], bare: bool) -> DictConfig:
        with as_hydra_1_3():
            root = None if bare else self._root()
            overrides = ["hydra/output=heedful", *overrides]
            return self.loader.load_configuration(root, overrides, RunMode.MULTIRUN)

    def warn_of_hidden(self, config: DictConfig) -> None:
        if self.dir is None or self.dir == self.path:
            return
        chosen = [f"{group}/{name}" for group, name in config.hydra.runtime.choices.items()]
        for name in self.name or self.verb, *chosen:
            if all((folder / f"{name}.yaml").is_file() for folder in (self.dir, CONF)):
                log.warning(
                    f"{self.dir / name}.yaml is not read, because heedful has a file of that name. "
                    "Rename it, or give its folder as --config-path."
                )

    def _root(self) -> str:
        """A user's file goes over the command's root file, unless it holds that or a copy."""
        if self.name is None and not (self.path and (self.path / f"{self.verb}.yaml").is_file()):
            return self.verb
        name = self.name or self.verb
        if not self.loader.repository.config_exists(name):
            folders = " or ".join(str(each) for each in (self.path, self.dir) if each)
            raise InputError(
                f"--config-name: there is no {name}.yaml in {folders or 'heedful'}. Give the "
                "file's folder as --config-path."
            )
        self.own_group("hydra")  # Hydra takes it to be one
        with suppress(HydraException):  # as when it overrides a preset that only ours chooses
            listed = self.loader.compute_defaults_list(name, [], RunMode.MULTIRUN)
            if "task" in listed.overrides.known_choices:
                return name
        ours = OmegaConf.load(CONF / f"{self.verb}.yaml")
        assert isinstance(ours, DictConfig)
        ours.defaults = [*ours.get("defaults", ["_self_"]), name]
        ConfigStore.instance().store("_heedful_root", ours)
        return "_heedful_root"


@lru_cache(maxsize=64)
def _of_our_files(verb: str, overrides: tuple[str, ...]) -> DictConfig:
    """They do not change, and composing takes a tenth of a second."""
    return ConfigFiles(verb)._load(overrides, bare=False)


@contextmanager
def as_hydra_1_3() -> Iterator[None]:
    base = version.VersionBase.instance()
    theirs = base.version_base
    setup_globals()
    version.setbase("1.3")
    try:
        yield
    finally:
        base.version_base = theirs


def no_group(group: str, value: object) -> InputError:
    if isinstance(value, str) and (CONF / group).is_dir() and group != "hydra":
        return InputError(
            f"In a YAML file, choose {group}={value} under `defaults:`, as "
            f"`- override /{group}: {value}`."
        )
    return InputError(
        f"In a YAML file, `{group}:` needs settings under it. Add some, or remove it."
    )


def escaped(text: str) -> str:
    """So that OmegaConf sees no interpolation in it."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)

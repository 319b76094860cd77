"""All that reaches past Hydra's public API, and the reason for the upper bound on its version.

The public `compose` goes through a global instance, which a program that calls us may be using. It
also takes one folder only, and no override that sweeps.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl, get_overrides_dirname
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, RunMode, TaskFunction
from omegaconf import DictConfig, OmegaConf

from heedful.pipeline.commands.usage import CONF


class Loader(ConfigLoaderImpl):
    """Searches the folder `before`, then ours, then the folder `after`."""

    def __init__(self, before: Path | None, after: Path | None) -> None:
        search = create_config_search_path(f"file://{CONF}")
        for folder, provider in (before, "main"), (after, "schema"):
            if folder is not None:
                search.prepend("command-line", f"file://{folder}", SearchPathQuery(provider))
        super().__init__(search)

    def read(self, name: str) -> Any:
        """The values of one file without its defaults, or None if there is no such file."""
        loaded = self.repository.load_config(name)
        return loaded and OmegaConf.to_container(loaded.config)

    def groups_of(self, name: str) -> set[str]:
        """Those that have a place in the file's defaults."""
        return set(self.compute_defaults_list(name, [], RunMode.MULTIRUN).overrides.known_choices)

    def file_that_overrides(self, group: str, root: str | None, choices: list[str]) -> str | None:
        """The file whose defaults chose that group's preset, if one did."""
        overrides = self.compute_defaults_list(root, choices, RunMode.MULTIRUN).overrides
        found = overrides.override_metadata.get(group)
        return None if found is None else found.containing_config_path


def apply_values(config: DictConfig, values: list[str], overrides: Sequence[str]) -> None:
    """As if `config` had been composed with all the `overrides`. It lacks only the `values`."""
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    plain = [each for each in parsed if each.input_line in values and not each.is_sweep_override()]
    Loader._apply_overrides_to_config(plain, config)
    of_task = [each for each in parsed if not each.is_hydra_override()]
    config.hydra.overrides.task = [each.input_line for each in of_task]
    naming = config.hydra.job.config.override_dirname
    config.hydra.job.override_dirname = get_overrides_dirname(of_task, **naming)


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


@contextmanager
def as_running_job(config: DictConfig) -> Iterator[None]:
    """For ${hydra:...}. If it stayed, Lightning would start its ranks in another way."""
    shared = HydraConfig.instance()
    theirs = shared.cfg
    try:
        shared.cfg = config  # type: ignore[assignment]  # `set_config` would copy it
        yield
    finally:
        shared.cfg = theirs


def multirun(
    config: DictConfig,
    swept: list[str],
    loader: Loader,
    task: TaskFunction,
    wrap: Callable[[Launcher], object],
) -> None:
    """As Hydra's own, but the sweeper gets its launcher through `wrap`.

    A sweeper gives back no results, and takes a failed job for the end of the sweep.
    """
    with as_hydra_1_3():
        callbacks, name = Callbacks(config), config.hydra.job.config_name
        callbacks.on_multirun_start(config=config, config_name=name)
        sweeper = Plugins.instance().instantiate_sweeper(
            config=config, hydra_context=HydraContext(loader, callbacks), task_function=task
        )
        inner: Any = getattr(sweeper, "sweeper", sweeper)  # plugins load their work lazily
        inner.launcher = wrap(inner.launcher)
        sweeper.sweep(arguments=swept)
        callbacks.on_multirun_end(config=config, config_name=name)

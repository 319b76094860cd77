"""From a command line to typed settings, through Hydra's compose API."""

import dataclasses
import difflib
import re
import typing
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from heedful.pipeline.commands.presets import unknown_preset
from heedful.pipeline.commands.usage import CONF, presets
from heedful.pipeline.schema import as_dict, checked
from heedful.preprocessing.errors import InputError

T = TypeVar("T")

GROUPS = ("task", "model", "optimizer", "schedule", "trainer", "experiment")


class ShowConfig(Exception):
    """`--cfg job` ends a command with its settings in place of its work."""


class CommandLine:
    def __init__(self, verb: str, arguments: Sequence[str]) -> None:
        self.verb = verb
        self.values: dict[str, str] = {}  # by key, as typed; a key keeps its +, ++ or ~
        self.show_only = False
        self.config_dir: Path | None = None
        remaining = iter(arguments)
        for argument in remaining:
            key, equals, value = argument.partition("=")
            if key in ("--cfg", "-c"):
                self.show_only = bool(value or next(remaining, "job"))
            elif key in ("--config-dir", "-cd"):
                self.config_dir = Path(value or next(remaining, "")).expanduser().resolve()
                if not self.config_dir.is_dir():
                    raise InputError(f"--config-dir: there is no folder at '{self.config_dir}'.")
            elif key.startswith("-") or not (equals or key.startswith("~")):
                example = f"{key.lstrip('-')}={value or 'VALUE'}" if key[:1] == "-" else "KEY=VALUE"
                raise InputError(
                    f"Cannot read '{argument}'. Write each setting as {example}, and quote a value "
                    f"that has spaces or a * in it. `heedful {verb} --help` lists the settings."
                )
            else:
                self.values[key] = value

    @property
    def keys(self) -> set[str]:
        """Those that were given a value, without their + or ++."""
        return {key.lstrip("+") for key in self.values}

    def settings(self, schema: type[T]) -> T:
        """The settings of a command that has a root file and nothing else to choose."""
        return self.typed(schema, self.compose(without=literal_keys(schema)))

    def compose(self, *first: str, without: Iterable[str] = ()) -> dict[str, Any]:
        """The command's root file under the overrides `first` and then the user's."""
        typed = {key: value for key, value in self.values.items() if key not in without}
        for group in GROUPS:
            self._check_preset(group, typed.get(group))
        choices = [*first, *(f"{key}={typed.pop(key)}" for key in GROUPS if key in typed)]
        if self.config_dir is not None:
            choices.append(f"hydra.searchpath=['file://{self.config_dir}']")
        overrides = [_override(key, value) for key, value in typed.items()]
        with _our_hydra():
            try:
                return _plain(compose(self.verb, choices + overrides))
            except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
                if unknown := re.match("Could not override '([^']*)'", str(error)):
                    known = _keys(
                        _plain(compose(self.verb, [] if unknown[1] in GROUPS else choices))
                    )
                    raise self.unknown_key(unknown[1], known) from error
                raise InputError(f"Cannot apply the settings: {_first_line(error)}") from error

    def typed(self, schema: type[T], config: dict[str, Any]) -> T:
        """Check the types, and put in the text settings exactly as they were typed."""
        names = [field.name for field in dataclasses.fields(schema)]  # type: ignore[arg-type]
        if unknown := [key for key in config if key not in names]:
            raise self.unknown_key(unknown[0], names)
        hints = typing.get_type_hints(schema)
        for key in self.values.keys() & literal_keys(schema):
            if not (value := self.values[key]):
                raise InputError(f"{key}= has no value.")
            config = config | {key: None if value == "null" and hints[key] is not str else value}
        if missing := sorted(
            key for key in names if config.get(key) == "???" and key not in self.values
        ):
            raise InputError(
                f"`heedful {self.verb}` needs {' and '.join(f'{key}=' for key in missing)}. "
                f"`heedful {self.verb} --help` has examples."
            )
        settings = checked(schema, config)
        if self.show_only:
            raise ShowConfig(yaml.safe_dump(as_dict(settings), sort_keys=False, allow_unicode=True))
        return settings

    def unknown_key(self, key: str, known: Iterable[str]) -> InputError:
        known = [each for each in known if not each.startswith("prepare")]
        same_ending = [each for each in known if each.split(".")[-1] == key.split(".")[-1]]
        nearest = same_ending or difflib.get_close_matches(key, known, n=1)
        hint = f" Did you mean {nearest[0]}?" if nearest else ""
        return InputError(
            f"`heedful {self.verb}` has no setting '{key}'.{hint} "
            f"`heedful {self.verb} --help` lists the settings."
        )

    def _check_preset(self, group: str, name: str | None) -> None:
        known = presets(group)
        if self.config_dir is not None:
            known += [path.stem for path in (self.config_dir / group).glob("*.yaml")]
        if name is not None and name not in known and (group, name) != ("experiment", "null"):
            raise unknown_preset(group, name, known)


def literal_keys(schema: type) -> list[str]:
    """Text settings are paths, names and columns, which Hydra's grammar would trip over."""
    hints = typing.get_type_hints(schema)
    return [key for key, hint in hints.items() if hint in (str, str | None)]


def parse_value(key: str, value: str) -> Any:
    return OverridesParser.create().parse_override(_override(key, value)).value()


@contextmanager
def _our_hydra() -> Iterator[None]:
    """Hydra is a singleton, which a program that calls us may be using."""
    theirs, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None
    try:
        with initialize_config_dir(str(CONF), version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = theirs


def _override(key: str, value: str) -> str:
    override = f"{key}={value}" if value or not key.startswith("~") else key
    try:
        swept = OverridesParser.create().parse_override(override).is_sweep_override()
    except (OverrideParseException, HydraException):
        raise InputError(
            f"Cannot read {override}. If the value is text, quote it for Hydra inside the "
            f"shell's quotes: '{key}=\"{value}\"'"
        ) from None
    if swept:
        raise InputError(
            f"{override} names several values. Add --multirun to run each, or write a list as "
            f"'{key}=[{value}]'."
        )
    return override


def _plain(config: DictConfig) -> dict[str, Any]:
    return typing.cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))


def _keys(config: dict[str, Any]) -> Iterator[str]:
    for key, value in config.items():
        yield key
        if isinstance(value, dict):
            yield from (f"{key}.{inner}" for inner in _keys(value))


def _first_line(error: Exception) -> str:
    return (str(error) or str(error.__cause__)).strip().partition("\n")[0]

"""A command line: its flags and overrides, and the typed settings that they give."""

import dataclasses
import difflib
import re
import typing
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

from heedful.pipeline.commands.hydra.files import GROUPS, ConfigFiles, escaped, resolved
from heedful.pipeline.commands.hydra.own_settings import UNUSED_FLAGS, refuse_unused
from heedful.pipeline.schema import as_dict, checked
from heedful.preprocessing.errors import InputError

T = TypeVar("T")

_OPEN = "share."  # takes any name, with no +
_SHORT = {"-c": "--cfg", "-cp": "--config-path", "-cd": "--config-dir", "-cn": "--config-name"}
_MODES = {"--multirun": "MULTIRUN", "-m": "MULTIRUN", "--run": "RUN", "-r": "RUN"}


class ShowConfig(Exception):
    """`--cfg job` ends a command with its settings in place of its work."""


class CommandLine:
    def __init__(self, verb: str, arguments: Sequence[str]) -> None:
        self.verb = verb
        self.values: dict[str, str] = {}  # as typed, by key; a key keeps its ~, and loses + or ++
        self.hydra: dict[str, str] = {}  # the same for Hydra's own keys
        self.signs: dict[str, str] = {}  # the + or ++ of each key
        flags, mode, remaining = {}, {}, iter(arguments)
        for argument in remaining:
            signed, equals, value = argument.partition("=")
            key = _SHORT.get(signed, signed).lstrip("+")
            if key in _SHORT.values():
                flags[key] = value or next(remaining, "job" if key == "--cfg" else "")
            elif key in _MODES:
                mode["hydra.mode"] = _MODES[key]
            elif key in UNUSED_FLAGS:
                raise InputError(f"heedful does not take Hydra's {key}. {UNUSED_FLAGS[key]}")
            elif key == "--resolve":  # --cfg always does
                continue
            elif key.startswith("-") or not (equals or key.startswith("~")):
                example = f"{key.lstrip('-')}={value or 'VALUE'}" if key[:1] == "-" else "KEY=VALUE"
                raise InputError(
                    f"Cannot read '{argument}'. Write each setting as {example}, and quote a value "
                    f"that has spaces or a * in it. `heedful {verb} --help` lists the settings."
                )
            else:
                (self.hydra if re.match("~?hydra[./]", key) else self.values)[key] = value
                self.signs[key] = signed.removesuffix(key)
        self.hydra |= mode
        self.shown = flags.get("--cfg")
        if self.shown not in (None, "job", "hydra", "all"):
            raise InputError(f"--cfg takes job, hydra or all, and not '{self.shown}'.")
        before, after = _folder("--config-path", flags), _folder("--config-dir", flags)
        name = flags.get("--config-name", "").removesuffix(".yaml") or None
        self.files = ConfigFiles(verb, before, after, name)

    @property
    def keys(self) -> set[str]:
        return set(self.values)

    @property
    def arguments(self) -> list[str]:
        given = (self.values | self.hydra).items()
        overrides = [_joined(self.signs.get(key, "") + key, value) for key, value in given]
        if self.shown:
            overrides.append(f"--cfg={self.shown}")
        return [*self.files.flags, *overrides]

    @property
    def may_set_hydra(self) -> bool:
        return bool(self.hydra or self.files.flags)

    def with_overrides(self, *overrides: str) -> "CommandLine":
        return CommandLine(self.verb, [*self.arguments, *overrides])

    def literal(self, schema: type) -> list[str]:
        """The given keys whose values are taken as typed: text settings, and groups of them."""
        hints, plain = typing.get_type_hints(schema), literal_keys(schema)
        groups = tuple(f"{key}." for key, hint in hints.items() if hint == dict[str, str])
        return [key for key in self.values if key in plain or key.startswith(groups)]

    def settings(self, schema: type[T]) -> T:
        """The settings of a command that has a root file and nothing else to choose."""
        composed = self.compose(schema)
        return self.typed(schema, resolved(composed), composed)

    def compose(
        self, schema: type | None = None, *, without: Iterable[str] = (), draft: bool = False
    ) -> DictConfig:
        """The command's files under its overrides, with the text settings of `schema` as typed.

        A `draft` comes before the task, and so the keys of its presets, are known. It takes any
        dotted key, skips what is swept, and checks nothing.
        """
        literal = self.literal(schema) if schema else []
        overrides = {
            key: self._override(key, draft)
            for key in self.values | self.hydra
            if key not in (*literal, *without) and not (draft and key[0] == "~" and "." in key)
        }
        try:
            config = self.files.compose(list(overrides.values()))
        except InputError:
            self._refuse_unknown(overrides)
            raise
        for key in literal:  # past Hydra's grammar; other settings may refer to them, as in ${out}
            OmegaConf.update(config, key, escaped(self.values[key]), force_add=True)
        if not draft:
            self.files.warn_of_hidden(config)
            self.check_hydra(config)
        return config

    def check_hydra(self, config: DictConfig) -> None:
        """Refuse what would have no effect, and answer `--cfg hydra`."""
        if self.may_set_hydra:
            refuse_unused(self.verb, config, self.hydra)
        if self.shown == "hydra":
            raise ShowConfig(_hydra_yaml(config))

    def typed(self, schema: type[T], config: dict[str, Any], composed: DictConfig) -> T:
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
        if self.shown:
            job = yaml.safe_dump(as_dict(settings), sort_keys=False, allow_unicode=True)
            raise ShowConfig(_hydra_yaml(composed) + job if self.shown == "all" else job)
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

    def _override(self, key: str, draft: bool) -> str:
        value, sign = (self.values | self.hydra)[key], self.signs.get(key, "")
        if key in GROUPS or "/" in key:  # the root file has a place for each
            sign = ""
        elif key.startswith(_OPEN) or (draft and "." in key and key in self.values):
            sign = "++"
        override = (parsed if draft else _one_value)(sign + key, value)
        if (key, value) == ("experiment", "null"):
            return "~experiment"
        if key in GROUPS and isinstance(override.value(), int | float | None):
            return f"{key}='{value}'"  # the name of a file
        return _joined(sign + key, value)

    def _refuse_unknown(self, overrides: dict[str, str]) -> None:
        """Name the first key that the chosen presets lack, if there is one."""
        groups = self.files.compose().hydra.runtime.choices
        choices = {key: each for key, each in overrides.items() if key in groups or "/" in key}
        known = list(_keys(OmegaConf.to_container(self.files.compose(list(choices.values())))))
        for key, override in overrides.items():
            if key not in (*known, *choices) and override[0] not in "+~":
                alike = [each for each in known if each.startswith("hydra") == (key in self.hydra)]
                raise self.unknown_key(key, alike)


def literal_keys(schema: type) -> list[str]:
    """Text settings are paths, names and columns, which Hydra's grammar would trip over."""
    hints = typing.get_type_hints(schema)
    return [key for key, hint in hints.items() if hint in (str, str | None)]


def parse_value(key: str, value: str) -> Any:
    return _one_value(key, value).value()


def parsed(key: str, value: str) -> Override:
    try:
        return OverridesParser.create().parse_override(_joined(key, value))
    except HydraException:
        raise InputError(
            f"Cannot read {_joined(key, value)}. If the value is text, quote it for Hydra inside "
            f"the shell's quotes: '{key}=\"{value}\"'"
        ) from None


def _one_value(key: str, value: str) -> Override:
    if (override := parsed(key, value)).is_sweep_override():
        raise InputError(
            f"{key}={value} names several values. Add --multirun to run each, or write a list as "
            f"'{key}=[{value}]'."
        )
    return override


def _joined(key: str, value: str) -> str:
    return f"{key}={value}" if value or not key.startswith("~") else key


def _folder(flag: str, flags: dict[str, str]) -> Path | None:
    if flag not in flags:
        return None
    if not (folder := Path(flags[flag]).expanduser().resolve()).is_dir():
        raise InputError(f"{flag}: there is no folder at '{folder}'.")
    return folder


def _hydra_yaml(config: DictConfig) -> str:
    return OmegaConf.to_yaml(OmegaConf.masked_copy(config, "hydra"))


def _keys(config: Any) -> Iterator[str]:
    for key, value in config.items():
        yield key
        if isinstance(value, dict):
            yield from (f"{key}.{inner}" for inner in _keys(value))

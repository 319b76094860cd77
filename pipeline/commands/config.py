"""From a command line to typed settings, through Hydra."""

import dataclasses
import difflib
import re
import typing
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from heedful.pipeline.commands.config_files import ConfigFiles, escaped, no_group
from heedful.pipeline.commands.hydra_settings import UNUSED_FLAGS, changed_settings, refuse_unused
from heedful.pipeline.commands.presets import unknown_preset
from heedful.pipeline.schema import as_dict, checked
from heedful.preprocessing.errors import InputError

T = TypeVar("T")

GROUPS = ("task", "model", "optimizer", "schedule", "trainer", "experiment")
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
        self.shown, self._above = flags.get("--cfg"), ""
        if self.shown not in (None, "job", "hydra", "all"):
            raise InputError(f"--cfg takes job, hydra or all, and not '{self.shown}'.")
        folders = (_folder(flag, flags.get(flag)) for flag in ("--config-path", "--config-dir"))
        name = flags.get("--config-name", "").removesuffix(".yaml") or None
        self.files = ConfigFiles(verb, next(folders), next(folders), name)

    @property
    def keys(self) -> set[str]:
        return set(self.values)

    @property
    def arguments(self) -> list[str]:
        given = (self.values | self.hydra).items()
        overrides = [_joined(self.signs.get(key, "") + key, value) for key, value in given]
        return [*self.files.flags, *overrides, *[f"--cfg={self.shown}"] * bool(self.shown)]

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
        return self.typed(schema, resolved(self.compose(literal=self.literal(schema))))

    def compose(
        self, *first: str, literal: Sequence[str] = (), without: Iterable[str] = ()
    ) -> DictConfig:
        """The command's root file under the overrides `first` and then the user's."""
        typed = self._typed(without=[*literal, *without])
        for key, value in typed.items():
            _one_value(key, value)
        config = self._loaded(first, typed, literal)
        self.files.warn_of_hidden(config)
        self.check_hydra(config)
        return config

    def outline(self, literal: Sequence[str]) -> DictConfig:
        """The same without sweeps, and before the task and so the keys of its presets are known."""
        typed = {
            f"++{key.lstrip('+')}" if "." in key and key.lstrip("+") in self.values else key: value
            for key, value in self._typed(without=literal).items()
            if not (key.startswith("~") and "." in key)
        }
        return self._loaded((), typed, literal)

    def check_hydra(self, config: DictConfig) -> None:
        """Refuse what would have no effect, and answer `--cfg hydra`."""
        if self.may_set_hydra:
            changed = changed_settings(config, self.files.load([], bare=True), self.hydra)
            if self.verb == "train":
                refuse_unused(changed, sweeps=config.hydra.mode is not None)
            elif self.hydra.get("hydra.mode") == "MULTIRUN":
                raise InputError("--multirun works with `heedful train` only.")
            else:  # a file may serve `train` too
                refuse_unused([key for key in changed if key in self.hydra], sweeps=False)
                refuse_unused(changed, sweeps=True)
        if self.shown in ("hydra", "all"):
            self._above = OmegaConf.to_yaml(OmegaConf.masked_copy(config, "hydra"))
        if self.shown == "hydra":
            raise ShowConfig(self._above)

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
        if self.shown:
            job = yaml.safe_dump(as_dict(settings), sort_keys=False, allow_unicode=True)
            raise ShowConfig(self._above + job)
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

    def _typed(self, without: Iterable[str]) -> dict[str, str]:
        """By key with its sign. A preset needs none, as the root file has a place for each."""
        signs = self.signs | {key: "++" for key in self.values if key.startswith(_OPEN)}
        return {
            ("" if key in GROUPS or "/" in key else signs.get(key, "")) + key: value
            for key, value in (self.values | self.hydra).items()
            if key not in without
        }

    def _loaded(
        self, first: Sequence[str], typed: dict[str, str], literal: Sequence[str]
    ) -> DictConfig:
        overrides = {key: _override(key, value) for key, value in typed.items()}
        with _explaining():
            try:
                config = self.files.load([*first, *overrides.values()])
            except HydraException as error:
                if not (unknown := re.match("Could not override '([^']*)'", str(error))):
                    raise
                choices = [each for key, each in overrides.items() if key in GROUPS or "/" in key]
                known = self.files.load(
                    [] if unknown[1] in overrides.keys() & GROUPS else [*first, *choices]
                )
                keys = list(_keys(OmegaConf.to_container(known)))
                alike = [key for key in keys if (key[:5] == "hydra") == (unknown[1][:5] == "hydra")]
                raise self.unknown_key(unknown[1], alike) from error
            for group in *GROUPS, "prepare":
                if group in config and not OmegaConf.is_dict(config[group]):
                    raise no_group(group, config[group])
            for key in literal:  # for other settings to refer to, as in ${out}
                OmegaConf.update(config, key, escaped(self.values[key]), force_add=True)
        return config


def resolved(config: DictConfig, key: str | None = None) -> Any:
    """All but the `hydra` node as plain values, or one key's; None if that one is not set."""
    shared = HydraConfig.instance()
    theirs = shared.cfg  # Lightning would start its ranks in another way if ours stayed
    try:
        with _explaining():
            config.hydra.runtime.output_dir = "${out}"
            shared.set_config(config)
            OmegaConf.set_readonly(config.hydra, False)
            if key is not None:
                return _plain(OmegaConf.select(config, key))
            return {
                name: "???" if OmegaConf.is_missing(config, name) else _plain(config[name])
                for name in config
                if name != "hydra"
            }
    finally:
        shared.cfg = theirs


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


def _override(key: str, value: str) -> str:
    override = parsed(key, value)
    if (key, value) == ("experiment", "null"):
        return "~experiment"
    if key in GROUPS and isinstance(override.value(), int | float | None):
        return f"{key}='{value}'"  # the name of a file
    return _joined(key, value)


def _folder(flag: str, path: str | None) -> Path | None:
    if path is not None and not Path(path).expanduser().is_dir():
        raise InputError(f"{flag}: there is no folder at '{Path(path).expanduser().resolve()}'.")
    return None if path is None else Path(path).expanduser().resolve()


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        if error.options is None:
            raise InputError(f"Cannot apply the settings: {_first_line(error)}") from error
        path = str(error.missing_cfg_file)
        group, _, name = path.rpartition("/") if path[:6] == "hydra/" else path.partition("/")
        raise unknown_preset(group, name, error.options) from error
    except yaml.YAMLError as error:
        raise InputError(f"Cannot read the YAML: {' '.join(str(error).split())}") from error
    except RecursionError:
        raise InputError("A YAML file names itself in its defaults. Rename it.") from None
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        raise InputError(f"Cannot apply the settings: {_first_line(error)}") from error
    except KeyError as error:
        raise InputError(f"hydra.job.env_copy names {error}, which is not set.") from error


def _plain(value: Any) -> Any:
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


def _keys(config: Any) -> Iterator[str]:
    for key, value in config.items():
        yield key
        if isinstance(value, dict):
            yield from (f"{key}.{inner}" for inner in _keys(value))


def _first_line(error: Exception) -> str:
    return (str(error) or str(error.__cause__)).strip().partition("\n")[0]

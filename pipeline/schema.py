"""Settings as dataclasses, and the check of given values against their fields."""

import dataclasses
import difflib
import math
from collections.abc import Mapping
from contextlib import suppress
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin
from typing import get_type_hints as hints_of

from heedful.preprocessing.errors import InputError

T = TypeVar("T")


class Range(NamedTuple):
    lowest: float
    highest: float = math.inf


Count = Annotated[int, Range(1)]
Share = Annotated[float, Range(0, 1)]
DropoutP = Annotated[float, Range(0, 0.99)]
NotNegative = Annotated[float, Range(0)]
Precision = Literal["32-true", "bf16-mixed", "16-mixed", 32]

REST = "others"  # a field of this name takes the keys that no other field has
_TRUTH = {
    **dict.fromkeys(("true", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "no", "n", "off", "0"), False),
}
_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    list: "a list",
    dict: "a group of settings",
}


def checked(schema: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """The dataclass with these values. A message names a key as `prefix` + key."""
    fields, hints = _fields(schema), hints_of(schema, include_extras=True)
    arguments = {
        key: converted(value, hints[key], prefix + key)
        for key, value in values.items()
        if key in fields and key != REST
    }
    others = {key: value for key, value in values.items() if key not in arguments}
    if REST in fields:
        arguments[REST] = others
    elif others:
        key = next(iter(others))
        nearest = difflib.get_close_matches(key, fields, n=1)
        hint = f"Did you mean {prefix}{nearest[0]}?" if nearest else "Leave it out."
        raise InputError(f"Nothing here reads the setting {prefix}{key}. {hint}")
    if missing := sorted(fields.keys() - arguments.keys() - defaults(schema).keys()):
        raise InputError(f"The settings need {' and '.join(prefix + key for key in missing)}.")
    return schema(**arguments)


def as_dict(settings: Any) -> dict[str, Any]:
    """The values that `checked` would make these settings from."""
    values = {key: getattr(settings, key) for key in _fields(type(settings))}
    values |= values.pop(REST, {})
    return {k: as_dict(v) if dataclasses.is_dataclass(v) else v for k, v in values.items()}


def values_for(schema: type, settings: object) -> dict[str, Any]:
    """Those of the settings that the dataclass has a field for."""
    return {key: value for key, value in vars(settings).items() if key in _fields(schema)}


def defaults(schema: type) -> dict[str, Any]:
    """A default is also what a run had that was stored before its field existed."""
    found = {}
    for key, field in _fields(schema).items():
        if field.default is not dataclasses.MISSING:
            found[key] = field.default
        elif field.default_factory is not dataclasses.MISSING:
            found[key] = field.default_factory()
    return found


def _fields(schema: Any) -> dict[str, dataclasses.Field[Any]]:
    return {field.name: field for field in dataclasses.fields(schema)}


def converted(value: Any, hint: Any, key: str) -> Any:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind is Annotated:
        number, (lowest, highest) = converted(value, parts[0], key), parts[1]
        if not (math.isfinite(number) and lowest <= number <= highest):
            upper = f" and at most {highest:,}" if highest < math.inf else ""
            raise InputError(f"{key}={value} must be a number of at least {lowest:,}{upper}.")
        return number
    if kind in (Union, UnionType):
        *earlier, last = (part for part in parts if part is not NoneType)
        if value is None and NoneType in parts:
            return None
        for part in earlier:
            with suppress(InputError):
                return converted(value, part, key)
        return converted(value, last, key)
    if kind is Literal:
        if value not in parts:
            choices = ", ".join(map(str, parts))
            raise InputError(f"{key}={value} is unknown. Choose from: {choices}.")
        return value
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        return checked(kind, converted(value, dict, key), f"{key}.")
    if kind is list and isinstance(value, list | tuple):
        return [converted(each, parts[0], key) for each in value]
    if kind is dict and parts and isinstance(value, dict):
        return {name: converted(each, parts[1], f"{key}.{name}") for name, each in value.items()}
    if kind is Any or type(value) is kind:
        return value
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        if kind is bool:
            return _TRUTH[str(value).lower()]
        if kind is str and isinstance(value, int | float):
            return str(value)
        if kind in (int, float) and not isinstance(value, bool) and kind(value) == float(value):
            return kind(value)
    raise InputError(f"{key}={'null' if value is None else value} must be {_KINDS[kind]}.")


def flattened(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """With dotted keys, as on the command line."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        name = f"{prefix}{key}"
        flat |= flattened(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat

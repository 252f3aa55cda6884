"""Builds dataclasses from parsed JSON or TOML, checking every key and type on the way."""

import dataclasses
import functools
import types
import typing
from typing import Any, Literal, TypeVar

T = TypeVar("T")

_NAMES = {
    str: "a string",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    tuple: "a list",
    dict: "a table",
}


class RecordError(ValueError):
    """Data that does not fit its record. The message starts with the key."""


def load(kind: type[T], data: object, key: str = "") -> T:
    return typing.cast(T, _load(kind, data, key))


def _load(kind: Any, data: object, key: str) -> Any:
    if type(data) in _plain_types(kind):
        return data
    origin, args = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        options = [option for option in args if _has_shape(option, data)]
        if options:
            return _load(options[0], data, key)
    elif _has_shape(kind, data):
        return _load_fitting(kind, data, key)
    raise RecordError(f"{key or 'the top level'} must be {_describe(kind)}, not {data!r:.60}")


@functools.cache
def _plain_types(kind: Any) -> frozenset[type]:
    """List the types whose values fit as they are, which most values do."""
    if typing.get_origin(kind) in (types.UnionType, typing.Union):
        return frozenset().union(*map(_plain_types, typing.get_args(kind)))
    if kind is float:
        return frozenset((int, float))
    return frozenset((kind,)) & {str, int, bool, types.NoneType}


def _load_fitting(kind: Any, data: Any, key: str) -> Any:
    origin, args = typing.get_origin(kind), typing.get_args(kind)
    if origin is tuple:
        return tuple(_load(args[0], item, f"{key}[{n}]") for n, item in enumerate(data))
    if origin is dict:
        return {name: _load(args[1], item, f"{key}.{name}") for name, item in data.items()}
    if dataclasses.is_dataclass(kind):
        return _load_record(kind, data, f"{key}." if key else "")
    return data


def _load_record(kind: Any, data: dict[str, object], prefix: str) -> Any:
    fields = _fields(kind)
    for name in data.keys() - fields.keys():
        import difflib  # slow to import, and a host never gets here

        nearest = difflib.get_close_matches(name, fields, n=1, cutoff=0)[0]
        raise RecordError(f"{prefix}{name} is not a known key; the nearest is {prefix}{nearest}")
    for name, field in fields.items():
        if name not in data and field.default is field.default_factory is dataclasses.MISSING:
            raise RecordError(f"{prefix}{name} is missing")
    return kind(**{name: _load(fields[name].type, data[name], prefix + name) for name in data})


@functools.cache
def _fields(kind: Any) -> dict[str, dataclasses.Field[Any]]:
    return {field.name: field for field in dataclasses.fields(kind)}


def _has_shape(kind: Any, data: object) -> bool:
    origin = typing.get_origin(kind) or kind
    if origin is Literal:
        return data in typing.get_args(kind)
    if dataclasses.is_dataclass(kind):
        return isinstance(data, dict)
    accepted: Any = {tuple: (list, tuple), float: (int, float)}.get(origin, origin)
    return isinstance(data, accepted) and (origin is bool or not isinstance(data, bool))


@functools.cache
def _describe(kind: Any) -> str:
    origin, args = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin is Literal:
        return " or ".join(f'"{value}"' for value in args)
    if origin in (types.UnionType, typing.Union):
        return " or ".join(_describe(option) for option in args if option is not types.NoneType)
    return _NAMES.get(origin, "a table")

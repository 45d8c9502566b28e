"""A plan as 32-bit words: the version, then each field in the order of its declaration."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

from trtsurgeon.ops.chain.steps import Plan

VERSION = 1


def to_words(plan: Plan) -> tuple[int, ...]:
    return (VERSION, *_write(plan, Plan))


@lru_cache(maxsize=16)
def from_words(words: tuple[int, ...]) -> Plan:
    rest = iter(words)
    try:
        if (version := next(rest)) != VERSION:
            raise ValueError(f"the plan has version {version}")
        plan: Plan = _read(rest, Plan)
    except StopIteration:
        raise ValueError("the plan is cut short") from None
    if next(rest, None) is not None:
        raise ValueError("words follow the plan")
    return plan


@cache
def _fields(kind: type) -> dict[str, Any]:
    names = getattr(kind, "__match_args__", ())
    hints = get_type_hints(kind)
    return {name: hints[name] for name in names}


def _choices(kind: Any) -> Sequence[Any]:
    """None comes first, so that an optional field starts with a flag."""
    return sorted(get_args(kind), key=lambda choice: choice is not NoneType)


def _write(value: Any, kind: Any) -> Iterator[int]:
    if isinstance(kind, UnionType):
        choices = _choices(kind)
        index = next(i for i, choice in enumerate(choices) if isinstance(value, choice))
        yield index
        yield from _write(value, choices[index])
    elif get_origin(kind) is tuple:
        if ... in get_args(kind):
            yield len(value)
        for item in value:
            yield from _write(item, get_args(kind)[0])
    elif kind is str:
        yield from _write(value.encode(), tuple[int, ...])
    elif kind is float:
        yield from struct.unpack("<i", struct.pack("<f", value))
    elif issubclass(kind, int):
        yield int(value)
    else:
        for name, hint in _fields(kind).items():
            yield from _write(getattr(value, name), hint)


def _read(words: Iterator[int], kind: Any) -> Any:
    if isinstance(kind, UnionType):
        return _read(words, _choices(kind)[next(words)])
    if get_origin(kind) is tuple:
        items = get_args(kind)
        count = next(words) if ... in items else len(items)
        return tuple([_read(words, items[0]) for _ in range(count)])
    if kind is str:
        return bytes(_read(words, tuple[int, ...])).decode()
    if kind is float:
        return struct.unpack("<f", struct.pack("<i", next(words)))[0]
    if issubclass(kind, int):
        return kind(next(words))
    return kind(*[_read(words, hint) for hint in _fields(kind).values()])

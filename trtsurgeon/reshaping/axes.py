"""What an axis is made of: the batch, a map's rows and columns, and lengths that stay.

A YOLO's 8400 anchors are one factor that joins three parts, each a map's rows times its columns.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from trtsurgeon.graph import Array

OPEN = -1  # the new length of a batch of any size; an axis that holds one is negative too
_MOST_AREAS = 8
_LARGEST_BLOCK = 4

# A map's cells in a row may be cut into a fixed number of "areas" of "area" cells, as in YOLO12.
Kind = Literal["fixed", "batch", "y", "x", "joined", "areas", "area"]


class NotUnderstood(Exception):
    """Why a node cannot follow the change, as words that go on from its name."""


class Misfit(Exception):
    """The network does not run at the new size."""


@dataclass(frozen=True)
class Factor:
    kind: Kind
    old: int
    new: int
    parts: tuple[Axis, ...] = ()  # what is joined, or what the areas are cut from


Axis = tuple[Factor, ...]  # outermost first
Layout = tuple[Axis, ...]


def fixed(length: int) -> Axis:
    return () if length == 1 else (Factor("fixed", length, length),)


def joined(parts: Iterable[Axis]) -> Axis:
    flat = tuple(each for part in parts for each in joined_parts(part))
    if len(flat) == 1:
        return flat[0]
    old, new = sum(map(old_length, flat)), sum(map(new_length, flat))
    return (Factor("joined", old, new, flat),) if any(map(varies, flat)) else fixed(old)


def joined_parts(axis: Axis) -> tuple[Axis, ...]:
    return axis[0].parts if len(axis) == 1 and axis[0].kind == "joined" else (axis,)


def old_length(axis: Axis) -> int:
    return math.prod(factor.old for factor in axis)


def new_length(axis: Axis) -> int:
    return math.prod(factor.new for factor in axis)


def kinds(axis: Axis) -> set[Kind]:
    return {factor.kind for factor in axis} - {"fixed"}


def varies(axis: Axis) -> bool:
    return bool(kinds(axis))


def has_batch(axis: Axis) -> bool:
    return "batch" in kinds(axis)


def regrouped(layout: Layout, lengths: Sequence[int]) -> Layout:
    """The same factors in the same order, on the axes of a Reshape's old result."""
    pending = _merged(factor for axis in layout for factor in axis)
    result: list[Axis] = []
    for place, length in enumerate(lengths):
        axis: list[Factor] = []
        while pending and (lacking := length // old_length(tuple(axis))) > 1:
            if place == 0 and _are_areas(pending, lacking, layout):
                pending[:2] = _areas(pending[0], pending[1], lacking)
            elif lacking % pending[0].old:
                pending[:1] = _split(pending[0], lacking)
            axis.append(pending.pop(0))
        # A factor of length 1 takes an axis of length 1, or else goes in front of the next
        # axis. The last axis holds features, so there it goes behind the one before.
        is_last = place == len(lengths) - 1
        is_next_to_last = place == len(lengths) - 2 and lengths[-1] > 1
        while pending and pending[0].old == 1:
            if not (is_last or (length == 1 and not axis) or (is_next_to_last and pending[1:])):
                break
            axis.append(pending.pop(0))
        result.append(tuple(axis))
    if pending:
        raise NotUnderstood("leaves no axis for it")
    return tuple(result)


def _merged(factors: Iterable[Factor]) -> list[Factor]:
    merged: list[Factor] = []
    for factor in factors:
        pair = (merged[-1].kind, factor.kind) if merged else None
        if pair == ("fixed", "fixed"):
            merged[-1:] = fixed(merged[-1].old * factor.old)
        elif pair == ("areas", "area"):
            merged[-1:] = factor.parts[0]
        else:
            merged.append(factor)
    return merged


def _are_areas(pending: Sequence[Factor], count: int, source: Layout) -> bool:
    cells = tuple(pending[:2])
    is_flat_map = [factor.kind for factor in cells] == ["y", "x"] and cells in source
    return is_flat_map and count <= _MOST_AREAS and count < old_length(cells)


def _areas(rows: Factor, columns: Factor, count: int) -> list[Factor]:
    cells = rows, columns
    if new_length(cells) % count:
        raise Misfit
    area = Factor("area", old_length(cells) // count, new_length(cells) // count, (cells,))
    return [Factor("areas", count, count), area]


def _split(factor: Factor, outer: int) -> list[Factor]:
    inner, rest = divmod(factor.old, outer)
    if factor.kind == "fixed" and not rest:
        return [*fixed(outer), *fixed(inner)]
    # With larger blocks, either their size or their number may be what stays.
    if factor.kind in ("y", "x") and not rest and inner <= _LARGEST_BLOCK and inner < outer:
        if factor.new % inner:
            raise Misfit
        return [Factor(factor.kind, outer, factor.new // inner), *fixed(inner)]
    raise NotUnderstood("cuts it into blocks, and does not show which of their lengths stay")


def shared_cells(axis: Axis) -> tuple[Array, Array]:
    """The places before and after the change of the cells that exist at both sizes."""
    old = new = np.zeros(1, np.int64)
    for factor in _merged(axis):
        if factor.kind == "joined":
            places = [shared_cells(part) for part in factor.parts]
            starts = (np.cumsum([0, *map(n, factor.parts)]) for n in (old_length, new_length))
            own_old, own_new = (
                np.concatenate([each[side] + at for each, at in zip(places, start, strict=False)])
                for side, start in enumerate(starts)
            )
        else:
            own_old = own_new = np.arange(min(factor.old, factor.new))
        old = np.add.outer(old * factor.old, own_old).ravel()
        new = np.add.outer(new * factor.new, own_new).ravel()
    return old, new

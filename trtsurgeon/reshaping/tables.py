"""Constants with an entry for each cell, such as anchor grids and strides, at another size.

Along a map's rows or columns such a table is level, or rises in equal steps. It goes on in the same
steps, so its unit stays, even where that is a share of the old size.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from trtsurgeon.graph import Array
from trtsurgeon.reshaping.axes import Axis, Factor, Misfit, NotUnderstood, old_length

_ROUNDING = 4  # in units of the last place of the largest entry


def is_level(table: Array, axis: int) -> bool:
    return bool((table == table.take([0], axis)).all())


@dataclass
class Extender:
    sides: Mapping[str, Factor]  # of the image, by "y" and "x"
    follows: set[str] = field(default_factory=set)  # the directions in which the table rises
    is_respaced: bool = False

    def extended(self, table: Array, place: int, axis: Axis) -> Array:
        """The table with the new length of `axis`, which is its axis number `place`."""
        before, after = table.shape[:place], table.shape[place + 1 :]
        table = table.reshape(*before, *(factor.old for factor in axis), *after)
        for at, factor in enumerate(axis, place):
            if factor.kind == "joined":
                ends = np.cumsum([old_length(part) for part in factor.parts])
                pieces = zip(np.split(table, ends[:-1], at), factor.parts, strict=True)
                table = np.concatenate([self.extended(p, at, part) for p, part in pieces], at)
            elif factor.kind not in ("fixed", "areas"):
                table = np.moveaxis(self._along(np.moveaxis(table, at, -1), factor), -1, at)
        return table.reshape(*before, -1, *after)

    def _along(self, table: Array, factor: Factor) -> Array:
        if factor.old == 1 < factor.new:
            raise NotUnderstood("has a table of one cell, which does not show how it goes on")
        if is_level(table, -1):
            return table[..., :1].repeat(factor.new, -1)
        numbers = table.astype(np.float64)
        if factor.kind not in self.sides or not np.isfinite(numbers).all():
            raise NotUnderstood("has a table of positions that is not a plain grid")
        first = numbers[..., :1]
        step = (numbers[..., -1:] - first) / (factor.old - 1)
        unit = np.finfo(table.dtype).eps if table.dtype.kind == "f" else 0
        errors = np.abs(first + step * np.arange(factor.old) - numbers)
        if errors.max() > _ROUNDING * unit * np.abs(numbers).max():
            raise NotUnderstood("has a table of positions that is not a plain grid")
        self.follows.add(factor.kind)
        places = (np.arange(factor.new) + 0.5) * self._respacing(factor, step) - 0.5
        return np.asarray(first + step * places, table.dtype)

    def _respacing(self, factor: Factor, step: Array) -> float:
        """1, unless priors are spread evenly over a side that their stride does not divide."""
        side = self.sides[factor.kind]
        old_pitch, new_pitch = side.old / factor.old, side.new / factor.new
        if old_pitch == new_pitch:
            return 1
        if math.log2(old_pitch).is_integer():
            raise Misfit  # the old size does not tell a stride from an even spread
        span = np.abs(step).max() * factor.old
        if not np.isclose(span, [1, side.old], 1e-3).any():
            return 1
        self.is_respaced = True
        return new_pitch / old_pitch

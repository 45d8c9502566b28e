"""How far a value may lie from the reference: atol + rtol * |reference|."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trtsurgeon.graph import Array

_RELATIVE = {"fp32": 1e-4, "fp16": 1e-2}


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: float | None  # None: `share` of the largest value of the same kind
    share: float

    @classmethod
    def of(cls, precision: str, atol: float | None = None, rtol: float | None = None) -> Tolerance:
        return cls(_RELATIVE[precision] if rtol is None else rtol, atol, _RELATIVE[precision])

    def allowance(self, reference: Array, candidate: Array, along: int | None) -> Array:
        """The error allowed for each element of `reference`.

        Elements along the axis `along` are of one kind, as a column of scores is beside columns
        of pixels; with None they all are.
        """
        if reference.dtype.kind != "f":
            return np.zeros(reference.shape)
        size = np.abs(np.nan_to_num(reference.astype(np.float64), nan=0, posinf=0, neginf=0))
        atol: Array | float | None = self.atol
        if atol is None:
            peak = size.max(along, keepdims=True, initial=0)
            atol = self.share * np.maximum(peak, min(size.max(initial=0), 1))
        # Class numbers and indices are often stored as floats.
        whole = np.all(
            [(a == np.round(a)).all(along, keepdims=True) for a in (reference, candidate)], 0
        )
        is_label = whole & (size.max(along, keepdims=True, initial=0) < 2**11) & (self.atol is None)
        return np.where(is_label, 0, atol + self.rtol * size)


def distance(a: Array, b: Array) -> Array:
    """|a - b|, where equal infinities and two NaNs agree, and one NaN is infinitely wrong."""
    if a.dtype.kind != "f":
        return np.where(a == b, 0, np.maximum(np.abs(a.astype(float) - b.astype(float)), 1))
    with np.errstate(invalid="ignore"):
        gap = np.abs(a.astype(np.float64) - b)
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(same, 0, np.where(np.isnan(gap), np.inf, gap))

"""How far each kind of number may lie from the reference."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Array
from trtsurgeon.heads.choices import flag


class Defaults(NamedTuple):
    values: float  # of the value, plus as much of the largest of its kind
    box: float  # of the box's own side
    score: float
    mask_iou: float
    unit: float  # the rounding error of one number near 1


DEFAULTS = {
    "fp32": Defaults(values=1e-4, box=1e-3, score=1e-4, mask_iou=0.999, unit=2.0**-22),
    "fp16": Defaults(values=1e-2, box=0.03, score=0.02, mask_iou=0.97, unit=2.0**-11),
    "int8": Defaults(values=5e-2, box=0.06, score=0.12, mask_iou=0.85, unit=2.0**-6),
}
MIN_SCORE = 0.05
LARGEST_LABEL = 2**11


@dataclass(frozen=True)
class Tolerance:
    """The user's limits, where there are any, and else those of the precision."""

    precision: str
    atol: float | None = None
    rtol: float | None = None
    box_tol: float | None = None
    score_tol: float | None = None
    mask_iou: float | None = None
    min_score: float | None = None
    is_reference_half: bool = False  # so that it has rounded its own boxes

    def __post_init__(self) -> None:
        if self.precision not in DEFAULTS:
            raise BadInput(f"--precision is one of {', '.join(DEFAULTS)}.")
        for name in ("atol", "rtol", "box_tol", "score_tol"):
            if not 0 <= (getattr(self, name) or 0) < np.inf:
                raise BadInput(f"{flag(name)} must be finite and not negative.")
        for name in ("mask_iou", "min_score"):
            if not 0 <= (getattr(self, name) or 0) <= 1:
                raise BadInput(f"{flag(name)} must lie from 0 to 1.")

    @property
    def defaults(self) -> Defaults:
        return DEFAULTS[self.precision]

    @property
    def has_atol_or_rtol(self) -> bool:
        return (self.atol, self.rtol) != (None, None)

    @property
    def is_given(self) -> bool:
        return self.has_atol_or_rtol or (self.box_tol, self.score_tol, self.mask_iou) != (None,) * 3

    @property
    def relative(self) -> float:
        """--rtol as it is applied. A default would widen an --atol that was given alone."""
        if self.rtol is not None:
            return self.rtol
        return self.defaults.values if self.atol is None else 0.0

    @property
    def box(self) -> float:
        """The share of a box's side, before --atol and --rtol."""
        return self._capped(self.defaults.box) if self.box_tol is None else self.box_tol

    @property
    def score(self) -> float:
        """--atol may be in pixels, so it can only tighten this."""
        if self.score_tol is not None:
            return self.score_tol
        default = self.defaults.score
        return self._capped(default) if self.atol is None else min(default, self.atol)

    @property
    def mask(self) -> float:
        return self.defaults.mask_iou if self.mask_iou is None else self.mask_iou

    @property
    def floor(self) -> float:
        return MIN_SCORE if self.min_score is None else self.min_score

    def describe(self, has_heads: bool) -> str:
        atol = "scaled to each output" if self.atol is None else f"{self.atol:g}"
        values = f"{self.precision.upper()}: rtol {self.relative:g}, atol {atol}"
        is_relative = self.box_tol is not None or self.atol is None
        boxes = f"boxes {self.box:g} of their side" if is_relative else "boxes by atol"
        roles = f"; {boxes}, scores {self.score:g}, mask IoU {self.mask:g}, classes exactly"
        return values + roles if has_heads else values

    def _capped(self, share: float) -> float:
        return share if self.rtol is None else min(share, self.rtol)

    def for_scores(self, reference: Array) -> Array:
        size = magnitude(reference)
        if self.score_tol is not None:
            return np.full(size.shape, self.score_tol)
        scale = max(size.max(initial=0), 1)  # for logits
        absolute = np.minimum(self.score * scale, np.inf if self.atol is None else self.atol)
        return np.asarray(absolute + (self.rtol or 0) * size)

    def for_positions(self, reference: Array, sides: Array, storage: Array | float) -> Array:
        """`sides` are the boxes' own, and `storage` what it costs to hold such numbers."""
        size = magnitude(reference)
        if self.box_tol is not None:
            return np.broadcast_to(self.box_tol * sides, size.shape)
        if self.has_atol_or_rtol:
            absolute = self.box * sides if self.atol is None else self.atol
            return np.asarray(absolute + self.relative * size)
        allowed = self.box * sides + storage
        if self.precision == "fp32":  # where a large box needs no more room than any number
            allowed = np.minimum(allowed, self.relative * (size + max(size.max(initial=0), 1)))
        return np.broadcast_to(allowed, size.shape)

    def for_values(self, reference: Array, candidate: Array, along: int | None) -> Array:
        """For numbers of no known role: atol + rtol * |reference|.

        Elements along the axis `along` are of one kind, as a column of scores is beside columns
        of pixels; with None they all are.
        """
        if reference.dtype.kind != "f":
            return np.zeros(reference.shape)
        size = magnitude(reference)
        peak, largest = size.max(along, keepdims=True, initial=0), size.max(initial=0)
        atol = self._capped(self.defaults.values) * np.maximum(peak, min(largest, 1))
        # Class numbers and indices are often stored as floats.
        is_label = (peak < LARGEST_LABEL) & np.all(
            [(a == np.round(a)).all(along, keepdims=True) for a in (reference, candidate)], 0
        )
        if self.atol is not None:
            is_beside_pixels = (peak <= 1) & (largest > 2)
            atol = np.where(is_beside_pixels, np.minimum(atol, self.atol), self.atol)
            is_label &= peak.size > 1
        return np.where(is_label, 0, atol + self.relative * size)


def magnitude(array: Array) -> Array:
    return np.abs(np.nan_to_num(array.astype(np.float64), nan=0, posinf=0, neginf=0))


def distance(a: Array, b: Array) -> Array:
    """|a - b|, where equal infinities and two NaNs agree, and one NaN is infinitely wrong."""
    if a.dtype.kind != "f":
        return np.where(a == b, 0, np.maximum(np.abs(a.astype(float) - b.astype(float)), 1))
    with np.errstate(invalid="ignore"):
        gap = np.abs(a.astype(np.float64) - b)
    odd = ~np.isfinite(gap)
    if odd.any():
        same = (a == b) | (np.isnan(a) & np.isnan(b))
        gap = np.where(odd, np.where(same, 0, np.inf), gap)
    return np.asarray(gap)


def excess(errors: Array, allowed: Array | float) -> Array:
    """Errors as multiples of what is allowed."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(errors == 0, 0, errors / allowed)

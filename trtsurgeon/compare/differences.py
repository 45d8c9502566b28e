"""How far two detections are apart, with a tolerance for each kind of column."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from trtsurgeon.compare import heatmaps, masks
from trtsurgeon.compare.tables import Table
from trtsurgeon.compare.tolerance import LARGEST_LABEL, Tolerance, distance, excess, magnitude
from trtsurgeon.graph import Array
from trtsurgeon.heads import Field

_WIDEST_KEY = 512  # wider fields are compared after the rows are paired
_LEAST_SIDE = 1 / 1024  # of the largest coordinate
_LEAST_PIXELS = 2  # no network places a smaller box any more finely
_LEAST_SHIFTED_IOU = 0.5
_FLOAT_ROUNDINGS = 8 * 2.0**-24


@dataclass(frozen=True)
class Terms:
    """What a comparison is held to."""

    tolerance: Tolerance
    image_size: tuple[int, int] | None = None
    is_reference_half: bool = False


@dataclass(frozen=True)
class Measure:
    field: Field
    expected: Array
    found: Array
    allowed: Array  # for each of the reference's numbers

    def excess(self, rows: Array, others: Array) -> Array:
        return excess(distance(self.expected[rows], self.found[others]), self.allowed[rows])


@dataclass
class Reading:
    """For each pair of rows."""

    excess: dict[Field, Array]  # its error as a multiple of what is allowed
    mask_ious: Array | None = None
    pasted_apart: int = 0
    tied_points: int = 0
    shifted: set[Field] = field(default_factory=set)  # by those two causes

    @property
    def worst(self) -> Array:
        return np.asarray(np.max(list(self.excess.values()), 0))


class RowDifferences:
    def __init__(self, expected: Table, found: Table, terms: Terms) -> None:
        self.expected, self.found = expected, found
        self._terms, self._tolerance = terms, terms.tolerance
        head = expected.head
        self._has_heatmaps = head.heatmaps in expected.tensors and expected.corners is not None
        self._has_prototypes = all(head.prototypes in side.tensors for side in (expected, found))
        self._measures = [measure for f in head.fields for measure in self._measure(f)]
        self.keys = [m for m in self._measures if not self._is_detail(m.field)]

    def _is_detail(self, field: Field) -> bool:
        is_peak = self._has_heatmaps and field.role in ("keypoint", "peak")
        return is_peak or (field.width > _WIDEST_KEY and len(self.expected.head.fields) > 1)

    def read(self, rows: Array, others: Array) -> Reading:
        reading = Reading({field: np.zeros(len(rows)) for field in self.expected.head.fields})
        errors = {measure.field: measure.excess(rows, others) for measure in self._measures[::-1]}
        if self._has_heatmaps:
            self._excuse_equal_peaks(reading, errors, rows, others)
        for measure in self._measures:
            own = errors.pop(measure.field, None)
            worst = (measure.excess(rows, others) if own is None else own).max(1, initial=0)
            reading.excess[measure.field] = np.maximum(reading.excess[measure.field], worst)
        for part in self.expected.head.fields:
            if part.role == "mask":
                ious = self._mask_ious(reading, part, rows, others)
            elif part.role == "coefficient" and self._has_prototypes:
                size = self._terms.image_size
                ious = masks.prototype_ious(self.expected, rows, self.found, others, size)
            else:
                continue
            reading.mask_ious = ious
            errors_of_masks = excess(1 - ious, 1 - self._tolerance.mask)
            reading.excess[part] = np.maximum(reading.excess[part], errors_of_masks)
        return reading

    def _measure(self, field: Field) -> list[Measure]:
        tolerance, role = self._tolerance, field.role
        if role == "mask":
            return []
        expected, found = self.expected.columns(field), self.found.columns(field)
        if role in ("class", "index") or expected.dtype.kind != "f":
            if role != "box":
                return [Measure(field, expected, found, np.zeros(expected.shape))]
            expected, found = expected.astype(np.float64), found.astype(np.float64)
        if role in ("score", "objectness"):
            is_strict = tolerance.is_general or tolerance.precision == "fp32"
            return self._scores(field, is_strict and tolerance.score_tol is None)
        if role == "coefficient" and self._has_prototypes:
            return (
                [self._values(field, expected, found, None)] if tolerance.mask_iou is None else []
            )
        if role in ("peak", "coefficient") or field.width > _WIDEST_KEY:
            return [self._values(field, expected, found, None)]
        if self.expected.corners is None:
            # Regressions of one kind share a scale.
            return [self._values(field, expected, found, 0 if role == "unknown" else None)]
        if role == "box":
            allowed = self._positions(expected, self._box_sides(), self._is_half(field))
        elif role == "angle":
            allowed = tolerance.for_positions(expected, np.ones(expected.shape), 0)
            allowed = allowed if tolerance.box_tol else np.minimum(allowed, tolerance.defaults.box)
        elif role == "keypoint":
            allowed = self._points(field, expected)
            width = self.expected.head.keypoint_width
            if width == 3:
                allowed[:, 2::3] = tolerance.for_scores(expected[:, 2::3])
        else:
            allowed = self._values(field, expected, found, 0).allowed
            if not tolerance.is_general:
                closer = np.minimum(allowed, self._points(field, expected))
                allowed = np.where(self._follow_boxes(expected), closer, allowed)
        return [Measure(field, expected, found, allowed)]

    def _scores(self, field: Field, holds_parts: bool) -> list[Measure]:
        """With `holds_parts`, also the logits or the factors that make up the scores."""
        head, sides = self.expected.head, (self.expected, self.found)
        is_product = head.field("objectness") and head.field("score")
        forms = [[side.scores(field) for side in sides]] if holds_parts or not is_product else []
        if is_product and field.role == "score":
            forms.insert(0, [side.scores(field) * side.get("objectness") for side in sides])
        measures = [Measure(field, a, b, self._tolerance.for_scores(a)) for a, b in forms]
        if holds_parts and head.activation:
            expected, found = (side.columns(field) for side in sides)
            measures.append(self._values(field, expected, found, None))
        return measures

    def _values(self, field: Field, expected: Array, found: Array, along: int | None) -> Measure:
        allowed = self._tolerance.for_values(expected, found, along)
        if along == 0 and len(expected):  # a column of small whole numbers may be a class
            is_label = ((expected == np.round(expected)) & (np.abs(expected) < LARGEST_LABEL)).all(
                0
            )
            rounding = min(
                self._tolerance.defaults.values * max(magnitude(expected).max(), 1), 0.25
            )
            stays_whole = (found == np.round(found)).all(0)
            allowed = np.where(is_label, np.minimum(allowed, rounding) * ~stays_whole, allowed)
        return Measure(field, expected, found, allowed)

    @cached_property
    def _sides(self) -> tuple[Array, float]:
        """Each box's width and height, and the largest coordinate."""
        assert self.expected.corners is not None
        corners = np.nan_to_num(self.expected.corners, nan=0, posinf=0, neginf=0)
        sides = corners[:, 2:] - corners[:, :2]
        if self.expected.head.box_format == "yolox":
            return sides, 0
        # A raw head's idle anchors may give boxes of any size, so their centres are taken.
        extent = float(np.abs(corners[:, :2] + corners[:, 2:]).max(initial=0)) / 2
        least = max(_LEAST_SIDE * extent, _LEAST_PIXELS if extent > 4 * _LEAST_PIXELS else 0)
        return np.maximum(sides, least), extent

    def _box_sides(self) -> Array:
        """The length that each of a box's four numbers is measured against."""
        sides, coding = self._sides[0], self.expected.head.box_format
        if coding == "yolox":
            return np.hstack([sides, np.full(sides.shape, 2)])
        if coding in ("cxcywh", "ltwh"):  # a size holds the errors of two edges
            is_turned = self.expected.head.field("angle") is not None
            across = np.sqrt(sides.prod(1, keepdims=True)).repeat(2, 1) if is_turned else sides
            return np.hstack([across, 2 * sides])
        return np.tile(sides[:, ::-1] if coding == "yxyx" else sides, 2)

    def _is_half(self, field: Field) -> bool:
        """Whether the candidate held these numbers in half, as they are or as centre and size."""
        numbers = self.found.columns(field).astype(np.float64)
        forms = [numbers]
        with np.errstate(over="ignore", invalid="ignore"):
            if field.role == "box":
                low, high = numbers[:, :2], numbers[:, 2:]
                forms.append(np.hstack([(low + high) / 2, high - low]))
            return any(np.array_equal(f, f.astype(np.float16), equal_nan=True) for f in forms)

    def _positions(self, expected: Array, sides: Array, is_half: bool) -> Array:
        size = magnitude(expected)
        is_fp32 = self._tolerance.precision == "fp32"
        roundings = 0 if is_fp32 else is_half + self._terms.is_reference_half
        half_step = np.exp2(np.floor(np.log2(np.maximum(size, 2.0**-14))) - 11)
        storage = _FLOAT_ROUNDINGS * size + roundings * half_step
        return self._tolerance.for_positions(expected, sides, storage).copy()

    def _points(self, field: Field, expected: Array) -> Array:
        longer = self._sides[0].max(1, keepdims=True, initial=0)
        return self._positions(expected, longer, self._is_half(field))

    def _follow_boxes(self, expected: Array) -> Array:
        """Which columns lie by their row's box nearly always, and so are points in the image."""
        corners, (sides, extent) = self.expected.corners, self._sides
        assert corners is not None
        if extent <= 2 or not len(expected):  # among normalized boxes, a score would pass for one
            return np.zeros(expected.shape[1], bool)
        low, high = corners[:, None, :2] - sides[:, None], corners[:, None, 2:] + sides[:, None]
        is_near = (low <= expected[..., None]) & (expected[..., None] <= high)
        return np.asarray((is_near.mean(0) >= 0.9).any(1))

    def _boxes_differ(self, rows: Array, others: Array) -> Array:
        if self.expected.corners is None or self.found.corners is None:
            return np.zeros(len(rows), bool)
        return np.asarray((self.expected.corners[rows] != self.found.corners[others]).any(1))

    def _mask_ious(self, reading: Reading, field: Field, rows: Array, others: Array) -> Array:
        tolerance = self._tolerance
        shape = self.expected.tensors[field.output].shape[self.expected.head.row_axes :]
        expected, found = self.expected.whole(field), self.found.whole(field)
        spare = int(tolerance.precision != "fp32" and not tolerance.is_given)
        ious, is_set = np.ones(len(rows)), tolerance.mask_iou is not None
        # --atol and --rtol hold each pixel where they ask for more than the precision does.
        is_strict = max(tolerance.atol or 0, tolerance.rtol or 0) < tolerance.defaults.values
        is_held = tolerance.is_general and is_strict and not is_set
        is_pasted = not is_set and not self.expected.holds_drawn_masks(field)
        for pair, may_shift in enumerate(self._boxes_differ(rows, others)):
            a, b = expected[self.expected.rows[rows[pair]]], found[self.found.rows[others[pair]]]
            ious[pair] = masks.mask_iou(a, b, spare)
            if is_held and a.dtype.kind == "f":
                allowed = tolerance.for_values(a, b, None)
                reading.excess[field][pair] = excess(distance(a, b), allowed).max()
            if _LEAST_SHIFTED_IOU <= ious[pair] < tolerance.mask and may_shift and is_pasted:
                assert self.expected.corners is not None
                box = self.expected.corners[rows[pair]]
                iou = masks.iou_if_pasted_apart(a.reshape(shape), b.reshape(shape), box)
                if iou >= tolerance.mask:
                    ious[pair] = iou
                    reading.pasted_apart += 1
                    reading.shifted.add(field)
        return ious

    def _excuse_equal_peaks(
        self, reading: Reading, errors: dict[Field, Array], rows: Array, others: Array
    ) -> None:
        by_role = {measure.field.role: measure for measure in self._measures}
        points, peaks = by_role.get("keypoint"), by_role.get("peak")
        corners, other_corners = self.expected.corners, self.found.corners
        if points is None or peaks is None or corners is None or other_corners is None:
            return
        maps = self.expected.tensors[self.expected.head.heatmaps or ""]
        shape = len(rows), peaks.field.width, self.expected.head.keypoint_width
        moved = errors[points.field].reshape(shape)
        is_off = (moved[..., :2] > 1).any(2) | (errors[peaks.field] > 1)
        may_shift = self._boxes_differ(rows, others)
        for pair, k in zip(*np.nonzero(is_off), strict=True):
            row, other, place = rows[pair], others[pair], slice(k * shape[2], k * shape[2] + 2)
            heatmap, slack = maps[self.expected.rows[row], k], peaks.allowed[row, k]
            height = heatmaps.height_at(heatmap, points.found[other, place], other_corners[other])
            best = peaks.expected[row, k]
            if may_shift[pair]:  # a box a hair wider can have another grid of pixels
                best = heatmaps.least_peak(heatmap, points.expected[row, place], corners[row])
            if height >= best - slack and abs(height - peaks.found[other, k]) <= slack:
                moved[pair, k, :2] = errors[peaks.field][pair, k] = 0
                reading.tied_points += 1
                reading.shifted |= {points.field, peaks.field}
        errors[points.field] = moved.reshape(len(rows), points.field.width)

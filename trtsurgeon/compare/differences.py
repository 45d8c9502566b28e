"""How far two detections are apart, with a tolerance for each kind of column."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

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


@dataclass(frozen=True, eq=False)
class Measure:
    field: Field
    expected: Array
    found: Array
    allowed: Array  # for each of the reference's numbers

    def excess(self, rows: Array, others: Array) -> Array:
        return excess(distance(self.expected[rows], self.found[others]), self.allowed[rows])


class Pairs(NamedTuple):
    """Rows of the reference, their partners in the candidate, and how far apart each pair is."""

    rows: Array
    others: Array
    excess: Array  # [pairs, fields]: the error as a multiple of what is allowed
    close_calls: Array  # [pairs, fields]: masks pasted apart, and keypoints on an equal peak
    mask_ious: Array  # NaN without masks

    @property
    def worst(self) -> Array:
        return np.asarray(self.excess.max(1))

    def take(self, which: Array) -> Pairs:
        return Pairs(*(part[which] for part in self))


class RowDifferences:
    def __init__(self, expected: Table, found: Table, tolerance: Tolerance) -> None:
        self.expected, self.found, self._tolerance = expected, found, tolerance
        head = expected.head
        self._has_heatmaps = head.heatmaps in expected.tensors and expected.corners is not None
        self._has_prototypes = all(head.prototypes in side.tensors for side in (expected, found))
        self._measures = [measure for f in head.fields for measure in self._measure(f)]

    def keys(self) -> tuple[Array, Array, Array]:
        """The columns that rows are paired by, on each side, and how far each may be off."""
        keys = [measure for measure in self._measures if not self._is_detail(measure.field)]
        return (
            np.column_stack([self.expected.images * 1.0, *(key.expected for key in keys)]),
            np.column_stack([self.found.images * 1.0, *(key.found for key in keys)]),
            np.column_stack([np.zeros(len(self.expected)), *(key.allowed for key in keys)]),
        )

    def _is_detail(self, field: Field) -> bool:
        is_peak = self._has_heatmaps and field.role in ("keypoint", "peak")
        return is_peak or (field.width > _WIDEST_KEY and len(self.expected.head.fields) > 1)

    def of(self, rows: Array, others: Array, with_masks: Array | None = None) -> Pairs:
        """`with_masks` are the places of the pairs whose masks count. By default all do."""
        fields = self.expected.head.fields
        errors, close_calls = np.zeros((2, len(rows), len(fields)))
        ious = np.full(len(rows), np.nan)
        parts = {measure: measure.excess(rows, others) for measure in self._measures}
        for pair, measure in self._excuse_equal_peaks(parts, rows, others):
            close_calls[pair, fields.index(measure.field)] += 1
        for measure, part in parts.items():
            at = fields.index(measure.field)
            errors[:, at] = np.maximum(errors[:, at], part.max(1, initial=0))
        for at, field in enumerate(fields):
            if field.role != "mask" and (field.role != "coefficient" or not self._has_prototypes):
                continue
            for pair in range(len(rows)) if with_masks is None else with_masks:
                row, other = rows[pair], others[pair]
                if field.role == "mask":
                    ious[pair], errors[pair, at], close_calls[pair, at] = self._masks(
                        field, row, other
                    )
                else:
                    ious[pair] = masks.prototype_iou(self.expected, row, self.found, other)
            errors[:, at] = np.fmax(errors[:, at], excess(1 - ious, 1 - self._tolerance.mask))
        return Pairs(rows, others, np.fmin(errors, np.inf), close_calls, ious)  # NaN is infinite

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
            is_strict = tolerance.has_atol_or_rtol or tolerance.precision == "fp32"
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
            allowed = self._positions(field, expected, self._box_sides())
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
            if not tolerance.has_atol_or_rtol:
                closer = np.minimum(allowed, self._points(field, expected))
                allowed = np.where(self._follow_boxes(expected), closer, allowed)
        return [Measure(field, expected, found, allowed)]

    def _scores(self, field: Field, with_parts: bool) -> list[Measure]:
        """`with_parts` adds the logits or the factors that make up the scores."""
        head, sides = self.expected.head, (self.expected, self.found)
        is_product = head.field("objectness") and head.field("score")
        forms = [[side.scores(field) for side in sides]] if with_parts or not is_product else []
        if is_product and field.role == "score":
            forms.insert(0, [side.scores(field) * side.get("objectness") for side in sides])
        measures = [Measure(field, a, b, self._tolerance.for_scores(a)) for a, b in forms]
        if with_parts and head.activation:
            expected, found = (side.columns(field) for side in sides)
            measures.append(self._values(field, expected, found, None))
        return measures

    def _values(self, field: Field, expected: Array, found: Array, along: int | None) -> Measure:
        allowed = self._tolerance.for_values(expected, found, along)
        if along == 0 and len(expected):  # a column of small whole numbers may be a class
            is_whole = (expected == np.round(expected)) & (np.abs(expected) < LARGEST_LABEL)
            rounding = self._tolerance.defaults.values * max(magnitude(expected).max(), 1)
            stays_whole = (found == np.round(found)).all(0)
            as_label = np.minimum(allowed, min(rounding, 0.25)) * ~stays_whole
            allowed = np.where(is_whole.all(0), as_label, allowed)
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

    def _positions(self, field: Field, expected: Array, sides: Array) -> Array:
        size, is_fp32 = magnitude(expected), self._tolerance.precision == "fp32"
        roundings = 0 if is_fp32 else self._is_half(field) + self._tolerance.is_reference_half
        half_step = np.exp2(np.floor(np.log2(np.maximum(size, 2.0**-14))) - 11)
        storage = _FLOAT_ROUNDINGS * size + roundings * half_step
        return self._tolerance.for_positions(expected, sides, storage).copy()

    def _points(self, field: Field, expected: Array) -> Array:
        return self._positions(field, expected, self._sides[0].max(1, keepdims=True, initial=0))

    def _follow_boxes(self, expected: Array) -> Array:
        """Which columns lie by their row's box nearly always, and so are points in the image."""
        corners, (sides, extent) = self.expected.corners, self._sides
        assert corners is not None
        if extent <= 2 or not len(expected):  # among normalized boxes, a score would pass for one
            return np.zeros(expected.shape[1], bool)
        low, high = corners[:, None, :2] - sides[:, None], corners[:, None, 2:] + sides[:, None]
        is_near = (low <= expected[..., None]) & (expected[..., None] <= high)
        return np.asarray((is_near.mean(0) >= 0.9).any(1))

    def _masks(self, field: Field, row: int, other: int) -> tuple[float, float, bool]:
        """Their IoU, the error of their pixels, and whether they were pasted a pixel apart."""
        tolerance, error = self._tolerance, 0.0
        a, b = self.expected.cell(field, row), self.found.cell(field, other)
        iou = masks.mask_iou(a, b, int(tolerance.precision != "fp32" and not tolerance.is_given))
        if tolerance.mask_iou is not None:
            return iou, error, False
        # --atol and --rtol hold each pixel where they ask for more than the precision does.
        is_strict = max(tolerance.atol or 0, tolerance.rtol or 0) < tolerance.defaults.values
        if tolerance.has_atol_or_rtol and is_strict and a.dtype.kind == "f":
            error = excess(distance(a, b), tolerance.for_values(a, b, None)).max()
        boxes, other_boxes = self.expected.corners, self.found.corners
        if boxes is None or other_boxes is None or self.expected.holds_drawn_masks(field):
            return iou, error, False
        if _LEAST_SHIFTED_IOU <= iou < tolerance.mask and (boxes[row] != other_boxes[other]).any():
            shape = self.expected.tensors[field.output].shape[self.expected.head.row_axes :]
            apart = masks.iou_if_pasted_apart(a.reshape(shape), b.reshape(shape), boxes[row])
            if apart >= tolerance.mask:
                return apart, error, True
        return iou, error, False

    def _excuse_equal_peaks(
        self, errors: dict[Measure, Array], rows: Array, others: Array
    ) -> Iterator[tuple[int, Measure]]:
        """Clears the errors of such keypoints and of their peaks, and yields each."""
        by_role = {measure.field.role: measure for measure in self._measures}
        points, peaks = by_role.get("keypoint"), by_role.get("peak")
        if not (self._has_heatmaps and points and peaks):
            return
        assert self.expected.corners is not None and self.found.corners is not None
        maps = self.expected.tensors[self.expected.head.heatmaps or ""]
        width = self.expected.head.keypoint_width
        moved = np.maximum(errors[points][:, 0::width], errors[points][:, 1::width])
        for pair, k in zip(*np.nonzero((moved > 1) | (errors[peaks] > 1)), strict=True):
            row, other, place = rows[pair], others[pair], slice(k * width, k * width + 2)
            box, other_box = self.expected.corners[row], self.found.corners[other]
            heatmap, slack = maps[self.expected.rows[row], k], peaks.allowed[row, k]
            height = heatmaps.height_at(heatmap, points.found[other, place], other_box)
            best = peaks.expected[row, k]
            if (box != other_box).any():  # a box a hair wider can have another grid of pixels
                best = heatmaps.least_peak(heatmap, points.expected[row, place], box)
            if height >= best - slack and abs(height - peaks.found[other, k]) <= slack:
                errors[points][pair, place] = errors[peaks][pair, k] = 0
                yield from ((pair, points), (pair, peaks))

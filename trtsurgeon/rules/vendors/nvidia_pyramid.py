"""PyramidROIAlign_TRT, which NVIDIA's Mask R-CNN and detectron2 samples use."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.ops.base import INT32_MAX, LARGEST_SIDE, dims
from trtsurgeon.rules.base import Refusal
from trtsurgeon.rules.vendors.parts import halves, pooled_by_level
from trtsurgeon.rules.vendors.reading import (
    Plan,
    flag,
    float_inputs,
    integer,
    integers,
    require_length,
)

# The values of PyramidROIAlign_TRT's roi_coords_transform.
_CROP_AND_RESIZE, _CELL_CORNERS, _CELL_CENTRES, _HALF_PIXEL = range(-1, 3)
_LEAST_SIDE = 2.0**-22  # of the image: two floats apart at its far edge


class _Pyramid:
    """The plugin works in shares of the image, and picks levels by their rounding."""

    def __init__(self, node: Node) -> None:
        self.rois, *self.maps = float_inputs(node, 3, 4, 4, 4, 4)
        require_length(self.rois, 2, [4], "4")
        self.side = integer(node, "pooled_size", 1, LARGEST_SIDE, 7)
        height, width = integers(node, "image_size", 2, 1, 1 << 15, (1024, 1024))
        self.image = np.array([width, height], np.float32)
        if flag(node, "legacy", 0):
            self.transform, self.ratio = _CROP_AND_RESIZE, 1
            self.in_pixels, self.y_first, self.plus_one = False, True, False
            first = np.float32(224**2 / (8 * 1024**2))
        else:
            self.transform = integer(node, "roi_coords_transform", -1, 2, _HALF_PIXEL)
            self.ratio = integer(node, "sampling_ratio", 0, LARGEST_SIDE, 0)
            self.in_pixels = flag(node, "roi_coords_absolute", 1)
            self.y_first = flag(node, "roi_coords_swap", 0)
            self.plus_one = flag(node, "roi_coords_plusone", 0)
            scale = np.float32(integer(node, "fpn_scale", 1, INT32_MAX, 224))
            share = np.sqrt(scale * scale / np.float32(height * width))
            first = share * share / np.float32(4)
        if self.transform == _CROP_AND_RESIZE and (self.ratio != 1 or self.side == 1):
            raise Refusal(
                "roi_coords_transform = -1 is a RoiAlign only with sampling_ratio = 1 and a "
                "pooled_size above 1"
            )
        borders = first * np.array([1, 4, 16], np.float32)
        self.least_areas = (0.0, *np.nextafter(borders, np.float32(np.inf)).tolist())
        self.most_areas = (*borders.tolist(), math.inf)
        self.whole = self._as_one_op()

    def _as_one_op(self) -> ops.PyramidRoiAlign | None:
        """Our op has one scale for both axes of a map, and one pixel offset."""
        sizes = [dims(features, 4)[2:] for features in self.maps]
        sides = [height for height, width in sizes if isinstance(height, int) and height == width]
        has_two_offsets = self.plus_one and self.image[0] != self.image[1]
        if self.transform != _HALF_PIXEL or len(sides) < len(sizes) or has_two_offsets:
            return None
        return ops.PyramidRoiAlign(
            output_height=self.side,
            output_width=self.side,
            sampling_ratio=self.ratio,
            half_pixel=True,
            take_max=False,
            spatial_scales=tuple(sides),
            least_areas=self.least_areas,
            most_areas=self.most_areas,
            pixel_offset=float(self.plus_one / self.image[0]),
        )

    def emit(self, b: Builder) -> Sequence[Value]:
        batch, count = b.length(self.rois, 0), b.length(self.rois, 1)
        each_image = b.unsqueeze(b.cast(b.positions(batch), np.int32), 1)
        rows = b.op("Mul", batch, count)
        images = b.reshape(b.op("Expand", each_image, b.shape(batch, count)), rows)
        low, high = self._corners(b, b.reshape(b.cast(self.rois, np.float32), rows, 4))
        if self.whole:
            (pooled,) = self.whole.add(b, *self.maps, b.concat([low, high], 1), images)
        else:
            op = ops.RoiAlign(self.side, self.side, self.ratio, True, False, 1.0)
            masks = self._level_masks(b, b.op("Sub", high, low))
            levels = [
                (op, features, self._on_map(b, low, high, features), mask)
                for features, mask in zip(self.maps, masks, strict=True)
            ]
            pooled = pooled_by_level(b, levels, images)
        return [b.reshape(pooled, batch, count, b.length(pooled, 1), self.side, self.side)]

    def _corners(self, b: Builder, rois: Value) -> tuple[Value, Value]:
        """The least and the greatest (x, y), as shares of the image."""
        if self.y_first:
            rois = b.op("Gather", rois, [1, 0, 3, 2], axis=1)
        if self.in_pixels:  # its source divides, and its binary rounds as this does
            rois = b.op("Mul", rois, np.tile(1 / self.image, 2))
        corners = halves(b, b.op("Clip", rois, 0, 1))
        low, high = b.op("Min", *corners), b.op("Max", *corners)
        if self.ratio == 0:  # it samples an empty box once, and RoiAlign not at all
            low = b.op("Min", low, 1 - _LEAST_SIDE)
            high = b.op("Max", high, b.op("Add", low, _LEAST_SIDE))
        return low, high

    def _level_masks(self, b: Builder, sides: Value) -> list[Value]:
        if self.plus_one:
            sides = b.op("Add", sides, 1 / self.image)
        area = b.op("Mul", b.take(sides, 1, 0), b.take(sides, 1, 1))
        return [
            b.op("Not", b.op("Or", b.op("Less", area, least), b.op("Greater", area, most)))
            for least, most in zip(self.least_areas, self.most_areas, strict=True)
        ]

    def _on_map(self, b: Builder, low: Value, high: Value, features: Value) -> Value:
        """The ROIs for which a half-pixel RoiAlign samples the map where the plugin does."""
        size = b.cast(b.op("Gather", b.op("Shape", features), [3, 2], axis=0), np.float32)
        if self.transform == _CROP_AND_RESIZE:
            size = b.op("Sub", size, 1)
        low, high = b.op("Mul", low, size), b.op("Mul", high, size)
        if self.transform == _CROP_AND_RESIZE:  # the outer samples lie on the box's edges
            margin = b.op("Div", b.op("Sub", high, low), 2 * (self.side - 1))
            low, high = b.op("Sub", low, margin), b.op("Add", high, margin)
        elif self.transform == _CELL_CORNERS:
            bins = b.op("Div", b.op("Sub", high, low), self.side)
            step = b.op("Div", bins, self.ratio or b.op("Ceil", bins))
            low, high = (b.op("Sub", corner, b.op("Mul", step, 0.5)) for corner in (low, high))
        rois = b.concat([low, high], 1)
        return rois if self.transform == _HALF_PIXEL else b.op("Add", rois, 0.5)


def pyramid_roi_align(node: Node) -> Plan:
    pyramid = _Pyramid(node)
    return Plan((pyramid.whole or ops.RoiAlign).op_type, pyramid.emit)

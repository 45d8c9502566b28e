"""Bicubic GridSample as a weighted sum, since TensorRT 8's is up to 2% off."""

from __future__ import annotations

from functools import partial, reduce

import numpy as np

from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.lowering.job import Job

_A = -0.75  # of the cubic kernel, in ONNX and PyTorch


def spell_out_cubic_sampling(job: Job) -> None:
    if job.target.strongly_typed:
        return
    for node in job.model.graph.walk():
        if node.is_op("GridSample") and node.attrs.get("mode") == "bicubic":
            b = Builder.replacing(node)
            b.replace(node.output, b.cast(_sample(b, node), node.output.dtype))


def _sample(b: Builder, node: Node) -> Value:
    """Each pixel is fetched by a nearest GridSample, which applies the padding to it."""
    maps, grid = (b.cast(value, np.float32) for value in node.inputs)
    is_aligned = bool(node.attrs.get("align_corners"))
    columns, rows = (
        _taps(b, b.take(grid, 3, axis), b.length(maps, 3 - axis), is_aligned) for axis in (0, 1)
    )
    terms = []
    for y, row_weight in rows:
        for x, column_weight in columns:
            places = b.concat([x, y], 3)
            pixels = b.op("GridSample", maps, places, **node.attrs | {"mode": "nearest"})
            terms.append(b.op("Mul", pixels, b.op("Mul", row_weight, column_weight)))
    return reduce(partial(b.op, "Add"), terms)


def _taps(b: Builder, places: Value, length: Value, is_aligned: bool) -> list[tuple[Value, Value]]:
    """The four pixels around each place on one axis: their places in the grid, and weights."""
    pixels = b.cast(length, np.float32)
    centre = b.op("Mul", b.op("Sub", pixels, 1.0), 0.5)
    reach = centre if is_aligned else b.op("Mul", pixels, 0.5)  # in pixels, from 0 to 1 of the grid
    exact = b.op("Add", b.op("Mul", places, reach), centre)
    before = b.op("Floor", exact)
    taps = []
    for step in (-1.0, 0.0, 1.0, 2.0):
        pixel = b.op("Add", before, step)
        gap = b.op("Abs", b.op("Sub", exact, pixel))
        factors = (_A + 2, -_A - 3, 0.0, 1.0) if step in (0, 1) else (_A, -5 * _A, 8 * _A, -4 * _A)
        weight = b.op("Add", b.op("Mul", gap, factors[0]), factors[1])
        for factor in factors[2:]:
            weight = b.op("Add", b.op("Mul", weight, gap), factor)
        place = b.op("Div", b.op("Sub", pixel, centre), b.op("Max", reach, 0.5))
        taps.append((b.unsqueeze(place, 3), b.unsqueeze(weight, 1)))
    return taps

"""Comparing an output that holds no detections, element by element."""

from __future__ import annotations

import numpy as np

from trtsurgeon.compare.expected import Expected
from trtsurgeon.compare.legality import FAR
from trtsurgeon.compare.results import Findings, OutputResult, largest
from trtsurgeon.compare.strays import Errors
from trtsurgeon.compare.tolerance import Tolerance, distance, excess
from trtsurgeon.graph import Array


def examine_values(name: str, reference: Expected, found: Array, tolerance: Tolerance) -> Findings:
    expected = reference.outputs[name]
    if expected.size == 0:
        return Findings([OutputResult(name, "empty", detail="it has no elements")])
    # Pixels may lie beside scores, each kind along the longest axis.
    along = int(np.argmax(expected.shape)) if expected.ndim in (2, 3) else None
    allowed, gaps = tolerance.for_values(expected, found, along), distance(expected, found)
    errors = excess(gaps, allowed)
    off = int((errors > 1).sum())
    for outputs in reference.variants(tolerance) if off and name in reference.chosen else ():
        if outputs[name].shape == found.shape:
            has_flipped = distance(outputs[name], expected) > allowed
            errors[has_flipped & (distance(outputs[name], found) <= allowed)] = 0
    wrong = errors > 1
    result = OutputResult(name, "match", largest(gaps))
    if wrong.any():
        worst = np.unravel_index(np.argmax(np.where(wrong, gaps, 0)), expected.shape)
        detail = (
            f"{wrong.sum()} of {wrong.size} values are off; at {[int(i) for i in worst]} "
            f"it is {found[worst]:.6g}, not {expected[worst]:.6g}"
        )
        result = OutputResult(name, "differs", largest(gaps), detail)
    elif off:
        detail = f"{off} of {wrong.size} values flip in a near tie or at a threshold"
        result = OutputResult(name, "rounding", largest(gaps), detail)
    elif expected.dtype.kind == "f" and np.isnan(expected).all():
        result = OutputResult(name, "empty", detail="it is all NaN on both sides")
    # Rounding moves a value far only where a choice or a quantization step flips.
    may_stray = name in reference.chosen or tolerance.precision == "int8" or errors.max() <= FAR
    return Findings(
        [result],
        errors=[Errors.of([name], errors.size, errors[~wrong], [(errors.ravel(), None)])],
        is_broken=bool(wrong.any()) and not (may_stray and np.isfinite(gaps).all()),
    )

"""Comparing a candidate's outputs with the reference's, on one set of inputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from trtsurgeon.compare.anchors import add_class_scores, examine_anchors
from trtsurgeon.compare.expected import Expected
from trtsurgeon.compare.findings import Findings
from trtsurgeon.compare.legality import FAR
from trtsurgeon.compare.padding import count_fault, real_rows
from trtsurgeon.compare.results import OutputResult, Status, largest
from trtsurgeon.compare.rows import examine_rows
from trtsurgeon.compare.strays import NEAR, Errors
from trtsurgeon.compare.tables import Table
from trtsurgeon.compare.tolerance import Tolerance, distance, excess
from trtsurgeon.graph import Array, Tensors
from trtsurgeon.heads import Head
from trtsurgeon.pipeline.results import SCORES
from trtsurgeon.runners.candidates import BEST_SCORES


def examine(
    expected: Expected,
    found: Mapping[str, Array],
    tolerance: Tolerance,
    faults: Mapping[str, str] | None = None,
) -> Findings:
    """`faults` are those that are known already, by output."""
    found, tolerance = dict(found), replace(tolerance, is_reference_half=expected.is_half)
    faults = {**_interface_faults(expected, found), **(faults or {})}
    findings = Findings([], is_broken=bool(faults))
    for name, why in faults.items():
        findings.outputs += [
            OutputResult(name, "differs" if name in found else "missing", None, why)
        ]
    tensors = {**expected.inner, **expected.outputs}
    sound = {name: found[name] for name in expected.outputs if name not in faults}
    for head in expected.heads:
        whole = Table.of(head, tensors)
        head = whole.within(sound).head
        if head.count not in sound or count_fault(tensors[head.count], real_rows(whole, whole)):
            head = replace(head, count=None)
        if head.fields:
            examine_head = examine_anchors if head.selection is None else examine_rows
            wanted, got = (Table.of(head, side, expected.image_size) for side in (tensors, sound))
            findings.add(examine_head(wanted, got, tolerance, Expected({}) if faults else expected))
    # In a coarser precision they would need runs with noise, which give only the final rows.
    if tolerance.precision == "fp32" and not faults and BEST_SCORES in found:
        best = expected.best_scores()
        if best is not None and best.shape == found[BEST_SCORES].shape:
            add_class_scores(findings, SCORES, (best, found[BEST_SCORES]), tolerance, expected)
    in_heads = {result.name for result in findings.outputs}
    for name in (name for name in sound if name not in in_heads):
        findings.add(_examine_values(name, expected, sound[name], tolerance))
    results = {result.name: result for result in findings.outputs}
    findings.outputs = [results[name] for name in expected.outputs]
    return findings


def _examine_values(name: str, reference: Expected, found: Array, tolerance: Tolerance) -> Findings:
    """An output that holds no detections, element by element."""
    expected = reference.outputs[name]
    if expected.size == 0:
        return Findings([OutputResult(name, "empty", detail="it has no elements")])
    # Pixels may lie beside scores, each kind along the longest axis.
    along = int(np.argmax(expected.shape)) if expected.ndim in (2, 3) else None
    allowed, gaps = tolerance.for_values(expected, found, along), distance(expected, found)
    errors = excess(gaps, allowed)
    off = int((errors > 1).sum())
    variants = [each[name] for each in reference.variants(tolerance) if name in each] if off else []
    for variant in (variant for variant in variants if variant.shape == found.shape):
        errors[(distance(variant, expected) > allowed) & (distance(variant, found) <= allowed)] = 0
    wrong, detail = errors > 1, ""
    status: Status = "differs" if wrong.any() else "rounding" if off else "match"
    if wrong.any():
        worst = np.unravel_index(np.argmax(np.where(wrong, gaps, 0)), expected.shape)
        detail = (
            f"{wrong.sum()} of {wrong.size} values are off; at {[int(i) for i in worst]} "
            f"it is {found[worst]:.6g}, not {expected[worst]:.6g}"
        )
    elif off:
        detail = f"{off} of {wrong.size} values flip in a near tie or at a threshold"
    elif expected.dtype.kind == "f" and np.isnan(expected).all():
        return Findings([OutputResult(name, "empty", detail="it is all NaN on both sides")])
    # Rounding moves a value far only where a choice or a quantization step flips.
    may_stray = bool(variants) or tolerance.precision == "int8" or errors.max() <= FAR
    return Findings(
        [OutputResult(name, status, largest(gaps), detail)],
        bool(wrong.any()) and not (may_stray and np.isfinite(gaps).all()),
        [Errors((name,), errors.size, errors[~wrong], [("", errors[errors > NEAR])])],
    )


def _interface_faults(expected: Expected, found: Tensors) -> dict[str, str]:
    """Also gives empty lists their shape, which a Loop that never runs cannot know."""
    lists = {name: head for head in expected.heads if head.selection for name in head.outputs}
    faults = {}
    for name, wanted in expected.outputs.items():
        got, head = found.get(name), lists.get(name)
        if got is None:
            faults[name] = "the candidate has no such output"
            continue
        if head and wanted.ndim == got.ndim and wanted.shape[:1] == got.shape[:1] == (0,):
            got = found[name] = got.reshape(wanted.shape)
        free = head.row_axes - 1 if head and not head.channels_first else None
        shapes = [[n for axis, n in enumerate(a.shape) if axis != free] for a in (wanted, got)]
        if got.dtype != wanted.dtype:
            faults[name] = f"it is {got.dtype}, not {wanted.dtype}"
        elif got.ndim != wanted.ndim or shapes[0] != shapes[1]:
            faults[name] = f"its shape is {got.shape}, not {wanted.shape}"
    for head in (head for head in expected.heads if head.selection):
        names = [name for name in head.outputs if name not in faults]
        lengths = {head.rows_first(name, found[name]).shape[: head.row_axes] for name in names}
        if len(lengths) > 1:
            faults |= dict.fromkeys(names, "the head's outputs have different numbers of rows")
        elif names == head.outputs and _pads_differently(head, expected.outputs, found):
            wanted, got = expected.outputs[names[0]], found[names[0]]
            faults |= dict.fromkeys(names, f"its shape is {got.shape}, not {wanted.shape}")
    return faults


def _pads_differently(head: Head, expected: Mapping[str, Array], found: Tensors) -> bool:
    """Lists may differ in length by their detections, and not by their padding."""
    wanted, got = Table.of(head, expected), Table.of(head, found)
    spare = (side.capacity - real_rows(side, wanted).lengths().max() for side in (wanted, got))
    return wanted.capacity != got.capacity and len(set(spare)) > 1

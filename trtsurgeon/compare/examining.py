"""Comparing a candidate's outputs with the reference's, on one set of inputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from trtsurgeon.compare.anchors import examine_anchors
from trtsurgeon.compare.differences import Terms
from trtsurgeon.compare.expected import Expected
from trtsurgeon.compare.padding import Padding, count_fault
from trtsurgeon.compare.results import Findings, OutputResult
from trtsurgeon.compare.rows import examine_rows
from trtsurgeon.compare.tables import Table
from trtsurgeon.compare.tolerance import Tolerance
from trtsurgeon.compare.values import examine_values
from trtsurgeon.graph import Array
from trtsurgeon.heads import Head


def examine(
    expected: Expected,
    found: Mapping[str, Array],
    tolerance: Tolerance,
    faults: Mapping[str, str] | None = None,
) -> Findings:
    """`faults` are those that are known already, by output."""
    found = {name: _shaped(expected, name, array) for name, array in found.items()}
    broken = _interface_faults(expected, found) | {
        name: OutputResult(name, "differs", detail=why) for name, why in (faults or {}).items()
    }
    findings = Findings(list(broken.values()), is_broken=bool(broken))
    terms = Terms(tolerance, expected.image_size, expected.is_half)
    tensors = {**expected.inner, **expected.outputs}
    sound = {name: found[name] for name in expected.outputs if name not in broken}
    rest = dict(sound)
    for head in expected.heads:
        whole = Table.of(head, tensors)
        head = whole.within(sound).head
        counts_rows = head.count in sound and not count_fault(
            tensors[head.count or ""], Padding(whole).real_rows(whole)
        )
        head = head if counts_rows else replace(head, count=None)
        if head.fields:
            examine_head = examine_anchors if head.selection is None else examine_rows
            sides = Table.of(head, tensors), Table.of(head, sound)
            findings.add(examine_head(*sides, terms, Expected({}) if broken else expected))
            rest = {n: a for n, a in rest.items() if n not in (*head.outputs, head.count)}
    for name, array in rest.items():
        findings.add(examine_values(name, expected, array, tolerance))
    results = {result.name: result for result in findings.outputs}
    findings.outputs = [results[name] for name in expected.outputs]
    return findings


def _shaped(expected: Expected, name: str, found: Array) -> Array:
    """A Loop that never runs cannot know the shape of its rows."""
    own = expected.outputs.get(name, found)
    is_list = any(name in head.outputs and not head.per_image for head in expected.heads)
    are_empty = own.ndim == found.ndim and own.shape[:1] == found.shape[:1] == (0,)
    return found.reshape(own.shape) if is_list and are_empty else found


def _interface_faults(expected: Expected, found: Mapping[str, Array]) -> dict[str, OutputResult]:
    lists = {name: head for head in expected.heads if head.selection for name in head.outputs}
    faults = {}
    for name, own in expected.outputs.items():
        other = found.get(name)
        if other is None:
            faults[name] = OutputResult(name, "missing", detail="the candidate has no such output")
            continue
        head = lists.get(name)
        free = head.row_axes - 1 if head and not head.channels_first else None
        shapes = [[n for axis, n in enumerate(a.shape) if axis != free] for a in (own, other)]
        if other.dtype != own.dtype:
            faults[name] = OutputResult(
                name, "differs", detail=f"it is {other.dtype}, not {own.dtype}"
            )
        elif other.ndim != own.ndim or shapes[0] != shapes[1]:
            detail = f"its shape is {other.shape}, not {own.shape}"
            faults[name] = OutputResult(name, "differs", detail=detail)
    for head in (head for head in expected.heads if head.selection):
        names = [name for name in head.outputs if name not in faults]
        lengths = {head.rows_first(name, found[name]).shape[: head.row_axes] for name in names}
        if len(lengths) > 1:
            detail = "the head's outputs have different numbers of rows"
        elif names == head.outputs and _pads_differently(head, expected.outputs, found):
            detail = f"its shape is {found[names[0]].shape}, not {expected.outputs[names[0]].shape}"
        else:
            continue
        faults |= {name: OutputResult(name, "differs", detail=detail) for name in names}
    return faults


def _pads_differently(
    head: Head, expected: Mapping[str, Array], found: Mapping[str, Array]
) -> bool:
    """Lists may differ in length by their detections, and not by their padding."""
    own, other = Table.of(head, expected), Table.of(head, found)
    if own.capacity == other.capacity:
        return False
    padding = Padding(own)
    longest = [
        int(np.bincount(padding.real_rows(side).images).max(initial=0)) for side in (own, other)
    ]
    return own.capacity - longest[0] != other.capacity - longest[1]

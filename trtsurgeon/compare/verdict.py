"""Judging a candidate's outputs against the reference's."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from trtsurgeon.compare.anchors import AnchorsInquiry
from trtsurgeon.compare.evidence import Margins, Rerun
from trtsurgeon.compare.gauge import Terms
from trtsurgeon.compare.padding import Padding, count_fault
from trtsurgeon.compare.rare_flips import FlipSearch
from trtsurgeon.compare.results import Findings, OutputResult
from trtsurgeon.compare.rows import RowsInquiry
from trtsurgeon.compare.tables import Table
from trtsurgeon.compare.tolerance import Tolerance
from trtsurgeon.compare.values import ValuesInquiry
from trtsurgeon.graph import Array
from trtsurgeon.heads import Head

Reruns = Generator[Rerun, None, None]
# In a precision, without some outputs, and whether as a search.
Rounded = Callable[[str, frozenset[str], bool], Reruns]
Inquiry = RowsInquiry | AnchorsInquiry | ValuesInquiry
# Reruns end after so many in a row have explained nothing. One of the last choices shows a given
# tie about every third time, so of many ties it would show some at once.
_PATIENCE, _PATIENCE_WITH_MANY, _MANY = 24, 6, 32


def _no_reruns(*_: object) -> Reruns:
    yield from ()


@dataclass(frozen=True)
class Expected:
    """The reference's results on one set of inputs, and the means to question them."""

    outputs: Mapping[str, Array]
    heads: Sequence[Head] = ()
    inner: Mapping[str, Array] = field(default_factory=dict)  # tensors that the heads name
    image_size: tuple[int, int] | None = None
    is_half: bool = False
    is_exact: bool = False
    chosen: frozenset[str] = frozenset()  # the outputs that `close_calls` can change
    close_calls: Callable[[Margins], Reruns] = _no_reruns
    rounded: Rounded = _no_reruns


def examine(
    expected: Expected,
    found: Mapping[str, Array],
    tolerance: Tolerance,
    faults: Mapping[str, str] | None = None,
) -> Findings:
    """`faults` are those that are known already, by output."""
    found = {name: _shaped(expected, name, array) for name, array in found.items()}
    broken = {
        name: OutputResult(name, "differs", detail=why) for name, why in (faults or {}).items()
    }
    broken = _interface_faults(expected, found) | broken
    inquiries = _inquiries(expected, found, tolerance, set(broken))
    margins = Margins.of([inquiry.errors for inquiry in inquiries], tolerance, expected.is_exact)
    if not broken:
        _question(inquiries, expected, lambda: expected.close_calls(margins))
        lists = [inquiry for inquiry in inquiries if isinstance(inquiry, RowsInquiry)]
        unwanted = frozenset(name for inquiry in lists for name in inquiry.settled_masks)
        rounded = partial(expected.rounded, tolerance.precision, unwanted)
        _question(inquiries, expected, partial(rounded, False))
        searches = [search for inquiry in lists if (search := inquiry.start_search())]
        _question(searches, expected, partial(rounded, True))
    findings = Findings(list(broken.values()))
    for inquiry in inquiries:
        findings.add(inquiry.findings())
    results = {result.name: result for result in findings.outputs}
    findings.outputs = [results[name] for name in expected.outputs]
    return findings


def _shaped(expected: Expected, name: str, found: Array) -> Array:
    """A Loop that never runs cannot know the shape of its rows."""
    ours = expected.outputs.get(name, found)
    is_list = any(name in head.outputs and not head.per_image for head in expected.heads)
    are_empty = ours.ndim == found.ndim and ours.shape[:1] == found.shape[:1] == (0,)
    return found.reshape(ours.shape) if is_list and are_empty else found


def _question(
    inquiries: Sequence[Inquiry | FlipSearch], expected: Expected, start: Callable[[], Reruns]
) -> None:
    """Reruns are made only while a difference is unexplained."""
    doubts, fruitless = [inquiry.doubts for inquiry in inquiries], 0
    with closing(start()) as reruns:
        while any(doubts) and (rerun := next(reruns, None)):
            is_new = rerun.is_noisy or not _are_equal(rerun.outputs, expected.outputs)
            for inquiry, count in zip(inquiries, doubts, strict=True):
                if count and is_new:
                    inquiry.consider(rerun)
            before, doubts = doubts, [inquiry.doubts for inquiry in inquiries]
            fruitless = fruitless + 1 if doubts == before else 0
            if fruitless >= (_PATIENCE if sum(doubts) < _MANY else _PATIENCE_WITH_MANY):
                break


def _are_equal(some: Mapping[str, Array], outputs: Mapping[str, Array]) -> bool:
    return all(np.array_equal(array, outputs[name]) for name, array in some.items())


def _inquiries(
    expected: Expected, found: Mapping[str, Array], tolerance: Tolerance, broken: set[str]
) -> list[Inquiry]:
    terms = Terms(tolerance, expected.image_size, expected.is_half)
    tensors = {**expected.inner, **expected.outputs}
    sound = {name: found[name] for name in expected.outputs if name not in broken}
    inquiries: list[Inquiry] = []
    rest = dict(sound)
    for head in expected.heads:
        whole = Table.of(head, tensors)
        head = whole.within(sound).head
        counts_rows = head.count in sound and not count_fault(
            tensors[head.count or ""], Padding(whole).real_rows(whole)
        )
        head = head if counts_rows else replace(head, count=None)
        if head.fields:
            kind = AnchorsInquiry if head.selection is None else RowsInquiry
            inquiries.append(kind(head, tensors, sound, terms))
            rest = {n: a for n, a in rest.items() if n not in (*head.outputs, head.count)}
    for name, array in rest.items():
        is_chosen = name in expected.chosen
        inquiries.append(ValuesInquiry(name, tensors[name], array, tolerance, is_chosen))
    return inquiries


def _interface_faults(expected: Expected, found: Mapping[str, Array]) -> dict[str, OutputResult]:
    lists = {name: head for head in expected.heads if head.selection for name in head.outputs}
    faults = {}
    for name, ours in expected.outputs.items():
        theirs = found.get(name)
        if theirs is None:
            faults[name] = OutputResult(name, "missing", detail="the candidate has no such output")
            continue
        head = lists.get(name)
        free = head.row_axes - 1 if head and not head.channels_first else None
        shapes = [[n for axis, n in enumerate(a.shape) if axis != free] for a in (ours, theirs)]
        if theirs.dtype != ours.dtype:
            faults[name] = OutputResult(
                name, "differs", detail=f"it is {theirs.dtype}, not {ours.dtype}"
            )
        elif theirs.ndim != ours.ndim or shapes[0] != shapes[1]:
            detail = f"its shape is {theirs.shape}, not {ours.shape}"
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
    ours, theirs = Table.of(head, expected), Table.of(head, found)
    if ours.capacity == theirs.capacity:
        return False
    padding = Padding(ours)
    longest = [
        int(np.bincount(padding.real_rows(side).images).max(initial=0)) for side in (ours, theirs)
    ]
    return ours.capacity - longest[0] != theirs.capacity - longest[1]

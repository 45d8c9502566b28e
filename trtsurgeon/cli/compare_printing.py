"""Printing the result of `compare`."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from trtsurgeon.cli.terminal import STYLES, say, some, table
from trtsurgeon.progress import log

if TYPE_CHECKING:
    from trtsurgeon import CompareResult
    from trtsurgeon.compare.results import Case, Detections

_WORST = 3  # sets of inputs


def show_compare(result: CompareResult) -> None:
    table(
        [
            ("Reference", str(result.reference)),
            ("Candidate", f"{result.candidate}, {result.how_it_ran}"),
            *([("Images", result.preparation)] if result.preparation else []),
            ("Tolerance", result.limits),
            *(("Head", head) for head in result.heads),
        ]
    )
    if len(result.cases) == 1 or log.isEnabledFor(logging.DEBUG):
        for case in result.cases:
            _show_case(case, f"Inputs: {case.inputs}")
    if len(result.cases) > 1:
        _show_summary(result)
    outputs = (output for case in result.cases for output in case.outputs)
    if result.verdict == "pass" and any(output.status == "rounding" for output in outputs):
        say("What does not match is a close call, or no more than rounding gives the reference.")
    if result.engine_skipped:
        say(f"{result.engine_skipped} Only the rewritten graph was checked.", "yellow")
    if result.skipped_files:
        say(f"Not images, and left out: {some(path.name for path in result.skipped_files)}")
    for path in filter(None, (result.report, *result.saved)):
        say(f"Wrote {path}", "green")
    if fault := result.fault:
        say(fault.finding, "bold")
        say(fault.cure)
        table([(fault.command,)] if fault.command else [])
    say(_verdict(result), f"bold {STYLES[result.verdict]}")


def _show_case(case: Case, title: str) -> None:
    say(title, "bold")
    table(
        [
            (
                o.name,
                o.status,
                "" if o.max_error is None else f"max error {o.max_error:.3g}",
                o.detail,
            )
            for o in case.outputs
        ]
    )
    _show_detections(case.detections)


def _show_detections(heads: Sequence[Detections]) -> None:
    for found in heads:
        say(f"  {', '.join(found.outputs)}: {found.summary}" if heads[1:] else f"  {found.summary}")


def _show_summary(result: CompareResult) -> None:
    cases = sorted(result.cases, key=lambda case: (case.verdict != "differ", -case.worst))
    failed = sum(case.verdict == "differ" for case in cases)
    empty = sum(case.is_empty for case in cases)
    parts = [f"{n} {what}" for n, what in ((failed, "failed"), (empty, "without detections")) if n]
    say(", ".join([f"{len(cases)} sets of inputs", *parts]), "bold")
    _show_detections(result.detections)
    if failed:
        _show_case(cases[0], f"The worst: {cases[0].inputs}")
    if worst := [case for case in cases[bool(failed) : _WORST] if case.worst > 1]:
        say("Then" if failed else "The worst", "bold")
        table([(c.inputs, c.verdict, "; ".join(d.summary for d in c.detections)) for c in worst])


def _verdict(result: CompareResult) -> str:
    if result.verdict == "pass":
        return "PASS: the outputs agree."
    if result.verdict == "differ":
        return f"FAIL: the outputs differ{f': {result.reason}' if result.reason else ''}."
    if all(case.is_empty for case in result.cases):
        return f"INCONCLUSIVE: {result.reason}. Give --images with objects that the model knows."
    return f"INCONCLUSIVE: {result.reason}. `trtsurgeon evaluate` shows what that costs in mAP."

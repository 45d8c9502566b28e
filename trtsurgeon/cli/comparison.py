"""The result of `compare`, for people."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trtsurgeon.cli.terminal import STYLES, say, some, table

if TYPE_CHECKING:
    from trtsurgeon import CompareResult

_VERDICTS = {"pass": "PASS: the outputs agree.", "differ": "FAIL: the outputs differ."}


def show_compare(result: CompareResult) -> None:
    table(
        [
            ("Reference", str(result.reference)),
            ("Candidate", f"{result.candidate}, {result.how_it_ran}"),
            ("Tolerance", result.limits),
            *(("Head", head) for head in result.heads),
        ]
    )
    for case in result.cases:
        say(f"Inputs: {case.inputs}", "bold")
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
        for found in case.detections:
            say(f"  {found.summary}")
        if case.reason and len(result.cases) > 1:
            say(f"  Inconclusive: {case.reason}", "yellow")
    if any(output.status == "rounding" for case in result.cases for output in case.outputs):
        say("rounding: the reference changes in the same way under rounding noise.")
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
    doubt = f"INCONCLUSIVE: {result.reason}. Give --images or --inputs with clear objects."
    say(_VERDICTS.get(result.verdict, doubt), f"bold {STYLES[result.verdict]}")

"""The result of `compare`, for people."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trtsurgeon.cli.terminal import STYLES, say, some, table

if TYPE_CHECKING:
    from trtsurgeon import CompareResult

_VERDICTS = {
    "pass": "PASS: the outputs agree.",
    "differ": "FAIL: the outputs differ.",
    "inconclusive": "INCONCLUSIVE: nothing was detected. Give --images or --inputs with objects.",
}


def show_compare(result: CompareResult) -> None:
    how = "on the GPU" if result.engine_ran else "in onnxruntime on the CPU"
    atol = "scaled to each output" if result.atol is None else f"{result.atol:g}"
    table(
        [
            ("Reference", str(result.reference)),
            ("Candidate", f"{result.candidate}, {how}"),
            ("Tolerance", f"{result.precision.upper()}: rtol {result.rtol:g}, atol {atol}"),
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
    if any(output.status == "rounding" for case in result.cases for output in case.outputs):
        say("rounding: noise the size of a rounding error changes the reference in the same way.")
    if result.engine_skipped:
        say(f"{result.engine_skipped} Only the rewritten graph was checked.", "yellow")
    if result.skipped_files:
        say(f"Not images, and left out: {some(path.name for path in result.skipped_files)}")
    if result.report:
        say(f"Wrote {result.report}", "green")
    if fault := result.fault:
        say(fault.finding, "bold")
        say(fault.cure)
        table([(fault.command,)] if fault.command else [])
    say(_VERDICTS[result.verdict], f"bold {STYLES[result.verdict]}")

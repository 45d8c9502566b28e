"""Printing the summary of `predict`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trtsurgeon.cli.terminal import say, some, table

if TYPE_CHECKING:
    from trtsurgeon import PredictResult


def show_predict(result: PredictResult) -> None:
    if result.written:
        say(f"Wrote {', '.join(map(str, result.written))}")
    for source, count in result.dropped.items():
        say(f"Dropped {count} frames of {source}, which came too fast.", "yellow")
    if result.faults:
        sources = some(dict.fromkeys(fault.source for fault in result.faults))
        say(f"Faults: {sum(fault.count for fault in result.faults)}, in {sources}", "red")
    say(
        f"{'Interrupted. ' * result.interrupted}Frames: {result.frames} in "
        f"{result.seconds:.2f} s, {result.frames_per_second:.1f} frames/s"
    )
    say(f"Detections: {sum(result.detections.values())}", "bold")
    table([(name, str(count)) for name, count in result.detections.items()])

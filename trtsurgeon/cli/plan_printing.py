"""Printing which plan `build` kept, and why."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trtsurgeon.cli.terminal import say
from trtsurgeon.runtime.machine import why_it_cannot_run

if TYPE_CHECKING:
    from trtsurgeon import BuildResult


def _title(plan: str, aux_streams: int | None) -> str:
    return plan if aux_streams is None else f"{plan} with {aux_streams} auxiliary streams"


def plan_rows(result: BuildResult) -> list[tuple[str, str]]:
    if result.half is None:
        return []
    plan = _title(result.plan, result.aux_streams)
    if result.chained_convolutions:
        plan += f", with {result.chained_convolutions} of {result.convolutions} convolutions"
    if result.plan_remembered:
        plan += "; the fastest in an earlier build of this architecture"
    times = ", ".join(
        f"{_title(entry.plan, entry.aux_streams)} {entry.median_us:,.0f} us"
        for entry in result.plan_times
        if entry.median_us is not None
    )
    return [("Plan", plan), *([("Timed", times)] if times else [])]


def show_plan_remarks(result: BuildResult) -> None:
    for entry in result.plan_times:
        if entry.rejected:
            title = _title(entry.plan, entry.aux_streams)
            say(f"The plan {title} was not kept. {entry.rejected}", "yellow")
    for name in result.byte_inputs:
        say(
            f"The engine declares '{name}' as int8, which spares a cast of each frame. It takes "
            "the same bytes as uint8, and trtsurgeon.Engine takes uint8 arrays."
        )
    is_untimed = result.plan == "tensorrt" and result.precision == "fp16" and result.convolutions
    if is_untimed and why_it_cannot_run(result.runtime):
        say("Engines cannot run here, so no plan was timed. --plan chain is often the faster one.")
    if result.precision != "int8":
        return
    cure = "build the model that has no Q/DQ with --fp16"
    if (times := result.int8_times) is None:
        say(f"INT8 was not timed against FP16, which can be faster. To see, {cure}.")
        return
    found = f"INT8 takes {times.int8_us:,.0f} us on this GPU, and FP16 {times.fp16_us:,.0f} us."
    if times.fp16_us < times.int8_us:
        say(f"{found} FP16 is faster: {cure}.", "yellow")
    else:
        say(f"{found} INT8 is faster.")

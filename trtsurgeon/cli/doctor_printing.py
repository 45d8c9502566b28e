"""What `doctor` found, as plain lines that can be pasted into a report."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trtsurgeon.cli.terminal import say, table

if TYPE_CHECKING:
    from trtsurgeon import DoctorResult
    from trtsurgeon.commands.doctor import RuntimeCheck


def show_doctor(result: DoctorResult) -> None:
    gpu = f"{result.gpu}, driver for CUDA {result.cuda_driver}" if result.gpu else "none found"
    architectures = ", ".join(result.architectures) or "not recorded in this library"
    if result.covers_gpu is not None:
        architectures += f"; this GPU is {'' if result.covers_gpu else 'NOT '}covered"
    table(
        [
            ("Versions", result.versions),
            ("GPU", gpu),
            ("Library", str(result.library)),
            ("Compiled with", f"CUDA {result.cuda}"),
            ("Compiled for", architectures),
        ]
    )
    say("replace, restore, inspect, and compare of ONNX files work here.")
    for check in result.runtimes:
        _show_runtime(check)
    for advice in result.advice:
        say(advice, "yellow")


def _show_runtime(check: RuntimeCheck) -> None:
    say(f"{check.name} {check.version or ''}", "bold")
    table(
        [
            ("build", check.cannot_build or "works"),
            ("running engines", check.cannot_run or "work"),
            *((trial.name, trial.outcome) for trial in check.self_test),
        ]
    )
    for trial in check.self_test:
        if trial.failure:
            say(f"{trial.name}: {trial.failure}", "red")

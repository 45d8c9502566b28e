"""Showing TensorRT's progress during a build."""

from __future__ import annotations

import sys
from typing import Any

from trtsurgeon.runners.process import PROGRESS


def progress_monitor(trt: Any) -> Any:
    phases: dict[str, tuple[int, int]] = {}  # steps done and in all, outermost first

    def show() -> None:
        text = ", ".join(f"{name} {done}/{steps}" for name, (done, steps) in phases.items())
        print(f"{PROGRESS}TensorRT: {text}", file=sys.stderr, flush=True)

    def phase_start(_: Any, name: str, parent: str | None, steps: int) -> None:
        phases[name] = (0, steps)
        show()

    def step_complete(_: Any, name: str, step: int) -> bool:
        if name in phases:
            phases[name] = (step + 1, phases[name][1])
            show()
        return True  # False would cancel the build

    def phase_finish(_: Any, name: str) -> None:
        phases.pop(name, None)

    methods = {each.__name__: each for each in (phase_start, step_complete, phase_finish)}
    return type("Monitor", (trt.IProgressMonitor,), methods)()

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from trtsurgeon.engine import machine
from trtsurgeon.engine.building import describe_runtime
from trtsurgeon.engine.process import TensorRtProcess
from trtsurgeon.errors import SurgeonError


@dataclass(frozen=True)
class RuntimeCheck:
    name: str
    version: str | None
    cannot_build: str | None  # each is a reason with its cure, or None where it can
    cannot_run: str | None


@dataclass(frozen=True)
class DoctorResult:
    gpu: str | None
    cuda_driver: str | None
    library: Path
    runtimes: tuple[RuntimeCheck, ...]  # those that are installed

    @property
    def exit_code(self) -> int:
        return (
            0 if any(not (check.cannot_build or check.cannot_run) for check in self.runtimes) else 4
        )


def doctor() -> DoctorResult:
    """Find out which commands can work on this machine."""
    gpu = machine.find_gpu()
    return DoctorResult(
        gpu=str(gpu) if gpu else None,
        cuda_driver="{}.{}".format(*gpu.cuda_driver) if gpu else None,
        library=machine.library_path(),
        runtimes=tuple(map(_check, machine.installed_runtimes())),
    )


def _check(runtime: str) -> RuntimeCheck:
    try:
        with TensorRtProcess(runtime) as process:
            version, _ = process.call(describe_runtime)
    except SurgeonError as error:
        return RuntimeCheck(runtime, None, str(error), str(error))
    return RuntimeCheck(
        runtime, version, machine.why_it_cannot_build(runtime), machine.why_it_cannot_run(runtime)
    )

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from trtsurgeon.engine import machine
from trtsurgeon.engine.architectures import compiled_for, covers
from trtsurgeon.engine.process import TensorRtProcess
from trtsurgeon.engine.running import check_installation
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
    architectures: tuple[str, ...] = ()  # of the library, as in CUDAARCHS; empty if it does not say
    covers_gpu: bool | None = None  # None without a GPU, or without architectures

    @property
    def exit_code(self) -> int:
        return (
            0 if any(not (check.cannot_build or check.cannot_run) for check in self.runtimes) else 4
        )


def doctor() -> DoctorResult:
    """Find out which commands can work on this machine."""
    gpu, library = machine.find_gpu(), machine.library_path()
    architectures = compiled_for(library)
    return DoctorResult(
        gpu=str(gpu) if gpu else None,
        cuda_driver="{}.{}".format(*gpu.cuda_driver) if gpu else None,
        library=library,
        runtimes=tuple(map(_check, machine.installed_runtimes())),
        architectures=architectures,
        covers_gpu=covers(architectures, gpu.capability) if gpu and architectures else None,
    )


def _check(runtime: str) -> RuntimeCheck:
    cannot_run = machine.why_it_cannot_run(runtime)
    try:
        with TensorRtProcess(runtime) as process:
            version, lacking = process.call(check_installation, to_run=cannot_run is None)
    except SurgeonError as error:
        return RuntimeCheck(runtime, None, str(error), str(error))
    return RuntimeCheck(
        runtime, version, machine.why_it_cannot_build(runtime), cannot_run or lacking
    )

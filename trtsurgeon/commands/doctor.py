"""`doctor`: what this machine can build and run."""

from __future__ import annotations

import platform
from dataclasses import dataclass, replace
from pathlib import Path

import trtsurgeon
from trtsurgeon.builder.targets import target_of
from trtsurgeon.diagnose.self_test import Trial, run_trials
from trtsurgeon.errors import SurgeonError
from trtsurgeon.runners.process import TensorRtProcess
from trtsurgeon.runtime import machine, packages
from trtsurgeon.runtime.architectures import compiled_for, compiled_with


@dataclass(frozen=True)
class RuntimeCheck:
    name: str
    version: str | None
    cannot_build: str | None  # each is a reason with its cure, or None where it can
    cannot_run: str | None
    self_test: tuple[Trial, ...] = ()


@dataclass(frozen=True)
class DoctorResult:
    gpu: str | None
    cuda_driver: str | None
    library: Path
    runtimes: tuple[RuntimeCheck, ...]  # those that are installed
    architectures: tuple[str, ...] = ()  # of the library, as in CUDAARCHS; empty if it does not say
    covers_gpu: bool | None = None  # None without a GPU, or without architectures
    cuda: str = ""  # that the library was compiled with
    versions: str = ""  # of trtsurgeon, Python and the system
    advice: tuple[str, ...] = ()  # on installing TensorRT

    @property
    def exit_code(self) -> int:
        working = [c for c in self.runtimes if not (c.cannot_build or c.cannot_run)]
        if not working:
            return 4
        return int(any(trial.failure for check in working for trial in check.self_test))


def doctor(*, self_test: bool = False) -> DoctorResult:
    """Find out which commands can work on this machine.

    `self_test` also builds small engines with each TensorRT, and checks what they compute.
    """
    gpu, library = machine.find_gpu(), machine.library_path()
    runtimes = [_check(runtime) for runtime in machine.installed_runtimes()]
    clashes = (packages.clash(c.name, gpu.cuda_driver[0] if gpu else None) for c in runtimes)
    if self_test:
        runtimes = [_with_trials(check) for check in runtimes]
    return DoctorResult(
        gpu=str(gpu) if gpu else None,
        cuda_driver=machine.dotted(gpu.cuda_driver) if gpu else None,
        library=library,
        runtimes=tuple(runtimes),
        architectures=compiled_for(library),
        covers_gpu=machine.library_covers(gpu) if gpu else None,
        cuda=machine.dotted(compiled_with(library)),
        versions=(
            f"trtsurgeon {trtsurgeon.__version__}, Python {platform.python_version()}, "
            f"{platform.platform()}"
        ),
        advice=tuple(filter(None, clashes)) if runtimes else (machine.how_to_install_any(),),
    )


def _check(runtime: str) -> RuntimeCheck:
    cannot_run = machine.why_it_cannot_run(runtime)
    try:
        with TensorRtProcess(runtime) as process:
            version = process.version
    except SurgeonError as error:
        return RuntimeCheck(runtime, None, str(error), str(error))
    return RuntimeCheck(runtime, version, machine.why_it_cannot_build(runtime), cannot_run)


def _with_trials(check: RuntimeCheck) -> RuntimeCheck:
    if check.cannot_build or check.version is None:
        return check
    can_embed = target_of(check.name, check.version).embeds_plugins
    return replace(check, self_test=run_trials(check.name, not check.cannot_run, can_embed))

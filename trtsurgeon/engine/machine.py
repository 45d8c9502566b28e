"""What this machine offers: a TensorRT, a GPU, and our library. Nothing here imports TensorRT."""

from __future__ import annotations

import ctypes
import importlib.util
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import trtsurgeon
from trtsurgeon.engine.architectures import compiled_for, covers
from trtsurgeon.errors import BadInput, MachineLacks

RUNTIME_MODULES = {"tensorrt": "tensorrt", "rtx": "tensorrt_rtx"}
_LIBRARY = "lib/libtrtsurgeon_plugins.so"
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # CUDA's numbers for these device attributes


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]
    cuda_driver: tuple[int, int]

    def __str__(self) -> str:
        return f"{self.name} (compute capability {self.capability[0]}.{self.capability[1]})"


@cache
def find_gpu() -> Gpu | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    device, major, minor, version = (ctypes.c_int() for _ in range(4))
    if driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), 0):
        return None
    name = ctypes.create_string_buffer(256)
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
    driver.cuDriverGetVersion(ctypes.byref(version))
    cuda = (version.value // 1000, version.value % 1000 // 10)
    return Gpu(name.value.decode(), (major.value, minor.value), cuda)


def why_it_cannot_build(runtime: str) -> str | None:
    if runtime == "tensorrt" and find_gpu() is None:
        return (
            "TensorRT needs a GPU to build, and this machine has none. "
            "Run `pip install tensorrt-rtx`, which builds without one."
        )
    return None


def why_it_cannot_run(runtime: str) -> str | None:
    """The reason that engines of this runtime cannot run here, if there is one."""
    gpu = find_gpu()
    if gpu is None:
        return "This machine has no NVIDIA GPU, or no driver for it: see what `nvidia-smi` says."
    if gpu.cuda_driver < (13, 0):
        return "The plugins need a driver for CUDA 13. Install release 580 or later."
    if gpu.capability < (7, 5):
        return f"The plugins need compute capability 7.5 or later, and this is a {gpu}."
    if runtime == "rtx" and gpu.capability == (9, 0):
        return f"TensorRT-RTX refuses the {gpu}. Run `pip install tensorrt` and build with that."
    architectures = compiled_for(library_path())
    if architectures and not covers(architectures, gpu.capability):
        major, minor = gpu.capability
        return (
            f"The plugin library has code for {', '.join(architectures)}, and none for the {gpu}. "
            f"In trtsurgeon's sources, run `CUDAARCHS={major}{minor} pip install .`"
        )
    return None


def is_legacy(runtime: str, version: str) -> bool:
    return runtime == "tensorrt" and version.startswith("8.")


def runtime_title(runtime: str, version: str) -> str:
    return f"TensorRT{'-RTX' * (runtime == 'rtx')} {version}"


def installed_runtimes() -> list[str]:
    return [name for name, module in RUNTIME_MODULES.items() if importlib.util.find_spec(module)]


def pick_runtime(wanted: str | None) -> str:
    if wanted is not None and wanted not in RUNTIME_MODULES:
        raise BadInput(f"There is no runtime {wanted!r}. Choose {' or '.join(RUNTIME_MODULES)}.")
    installed = installed_runtimes()
    if wanted is not None and wanted not in installed:
        package = RUNTIME_MODULES[wanted].replace("_", "-")
        raise MachineLacks(f"{package} is not installed. Run `pip install {package}`.")
    if not installed:
        raise MachineLacks(
            "No TensorRT is installed. Run `pip install tensorrt`, or `pip install tensorrt-rtx`, "
            "which also builds without a GPU."
        )
    return wanted or installed[0 if find_gpu() else -1]


def library_path() -> Path:
    # An editable install has two folders: the sources, and what was compiled.
    for folder in trtsurgeon.__path__:
        if (path := Path(folder, _LIBRARY)).is_file():
            return path
    raise MachineLacks(
        "The plugin library is missing. Install trtsurgeon again with `pip install .`"
    )

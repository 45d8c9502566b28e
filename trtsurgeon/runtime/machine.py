"""What this machine offers: a TensorRT, a GPU, and our library. Nothing here imports TensorRT."""

from __future__ import annotations

import ctypes
import importlib.util
from dataclasses import dataclass
from pathlib import Path

from trtsurgeon.errors import BadInput, MachineLacks
from trtsurgeon.files import compiled_library
from trtsurgeon.runtime import packages
from trtsurgeon.runtime.architectures import compiled_for, compiled_with, covers, cuda_version

RUNTIME_MODULES = {"tensorrt": "tensorrt", "rtx": "tensorrt_rtx"}
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # CUDA's numbers for these device attributes


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]
    cuda_driver: tuple[int, int]

    def __str__(self) -> str:
        return f"{self.name} (compute capability {dotted(self.capability)})"


def find_gpu() -> Gpu | None:
    """That of the calling thread's CUDA context, or else GPU 0."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    device, major, minor, version = (ctypes.c_int() for _ in range(4))
    if driver.cuInit(0):
        return None
    context = ctypes.c_void_p()
    driver.cuCtxGetCurrent(ctypes.byref(context))  # compute-sanitizer reports any call that fails
    found = ctypes.byref(device)
    if driver.cuCtxGetDevice(found) if context else driver.cuDeviceGet(found, 0):
        return None
    name = ctypes.create_string_buffer(256)
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
    driver.cuDriverGetVersion(ctypes.byref(version))
    return Gpu(name.value.decode(), (major.value, minor.value), cuda_version(version.value))


def how_to_install(runtime: str) -> str:
    gpu = find_gpu()
    return packages.how_to_install(runtime, gpu.cuda_driver[0] if gpu else None)


def how_to_install_any() -> str:
    if find_gpu():
        return f"No TensorRT is installed. {how_to_install('tensorrt')}"
    return f"No TensorRT is installed. TensorRT-RTX builds without a GPU. {how_to_install('rtx')}"


def why_it_cannot_build(runtime: str) -> str | None:
    gpu = find_gpu()
    if runtime == "tensorrt" and gpu is None:
        return (
            "TensorRT needs a GPU to build, and this machine has none. "
            f"TensorRT-RTX builds without one. {how_to_install('rtx')}"
        )
    return packages.why_driver_is_too_old(runtime, gpu.cuda_driver[0]) if gpu else None


def why_it_cannot_run(runtime: str) -> str | None:
    """The reason that engines of this runtime cannot run here, if there is one."""
    gpu = find_gpu()
    if gpu is None:
        return "This machine has no NVIDIA GPU, or no driver for it: see what `nvidia-smi` says."
    if gpu.capability < (7, 5):
        return f"The plugins need compute capability 7.5 or later, and this is a {gpu}."
    if runtime == "rtx" and gpu.capability == (9, 0):
        return f"TensorRT-RTX refuses the {gpu}, so use TensorRT. {how_to_install('tensorrt')}"
    return _why_library_cannot_run(gpu) or packages.why_driver_is_too_old(
        runtime, gpu.cuda_driver[0]
    )


def library_covers(gpu: Gpu) -> bool | None:
    """None if the library does not record its architectures."""
    architectures = compiled_for(library_path())
    # A driver runs machine code of any CUDA with its major version, but no PTX newer than itself.
    with_ptx = gpu.cuda_driver >= compiled_with(library_path())
    return covers(architectures, gpu.capability, with_ptx) if architectures else None


def _why_library_cannot_run(gpu: Gpu) -> str | None:
    cuda = compiled_with(library_path())
    if gpu.cuda_driver[0] < cuda[0]:
        cure = (
            "In trtsurgeon's sources, run `pip install .` on this machine, which compiles it with "
            "CUDA 12's nvcc or says how to get that."
            if gpu.cuda_driver[0] == 12
            else f"Install a driver for CUDA {cuda[0]}."
        )
        return (
            f"The plugin library was compiled with CUDA {dotted(cuda)}, and this driver runs CUDA "
            f"{dotted(gpu.cuda_driver)}. {cure}"
        )
    if library_covers(gpu) is False:
        major, minor = gpu.capability
        return (
            f"The plugin library has code for {', '.join(compiled_for(library_path()))}, and none "
            f"that this driver runs on the {gpu}. "
            f"In trtsurgeon's sources, run `CUDAARCHS={major}{minor} pip install .`"
        )
    return None


def dotted(version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]}"


def is_legacy(runtime: str, version: str) -> bool:
    return runtime == "tensorrt" and version.startswith("8.")


def runtime_title(runtime: str, version: str) -> str:
    return f"TensorRT-RTX {version}" if runtime == "rtx" else f"TensorRT {version}"


def installed_runtimes() -> list[str]:
    return [name for name, module in RUNTIME_MODULES.items() if importlib.util.find_spec(module)]


def pick_runtime(wanted: str | None) -> str:
    if wanted is not None and wanted not in RUNTIME_MODULES:
        raise BadInput(f"There is no runtime {wanted!r}. Choose {' or '.join(RUNTIME_MODULES)}.")
    installed = installed_runtimes()
    if wanted is not None and wanted not in installed:
        raise MachineLacks(f"{packages.NAMES[wanted]} is not installed. {how_to_install(wanted)}")
    if not installed:
        raise MachineLacks(how_to_install_any())
    return wanted or installed[0 if find_gpu() else -1]


def library_path() -> Path:
    return compiled_library("plugins")

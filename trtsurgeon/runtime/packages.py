"""Which of NVIDIA's Python packages suits this machine. `cuda` is the driver's major version."""

from __future__ import annotations

from pathlib import Path

NAMES = {"tensorrt": "tensorrt", "rtx": "tensorrt-rtx"}


def is_jetson() -> bool:
    return Path("/etc/nv_tegra_release").exists()


def is_installed(package: str) -> bool:
    import importlib.metadata  # slow to import

    try:
        importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return False
    return True


def how_to_install(runtime: str, cuda: int | None) -> str:
    if runtime == "tensorrt" and is_jetson():
        return (
            "On a Jetson it comes with JetPack, not from pip: run `sudo apt install "
            "nvidia-jetpack`, and make your environment with `python3 -m venv "
            "--system-site-packages`."
        )
    return f"Run `{_pip_install(runtime, 12 if cuda == 12 else None)}`."


def why_driver_is_too_old(runtime: str, cuda: int) -> str | None:
    if cuda > 12 or _installed_builds(runtime) != [13]:
        return None
    problem = f"This {NAMES[runtime]} is for CUDA 13, and the driver runs CUDA {cuda}."
    return f"{problem} {_how_to_keep(runtime, 12)}"


def clash(runtime: str, cuda: int | None) -> str | None:
    if len(_installed_builds(runtime)) < 2:
        return None
    problem = f"{NAMES[runtime]} for CUDA 12 and for CUDA 13 have overwritten each other's files."
    return f"{problem} {_how_to_keep(runtime, 12 if cuda == 12 else 13)}"


def _installed_builds(runtime: str) -> list[int]:
    return [cuda for cuda in (12, 13) if is_installed(f"{NAMES[runtime]}-cu{cuda}-libs")]


def _how_to_keep(runtime: str, cuda: int) -> str:
    """Both builds go first, since removing one takes the other's files along."""
    name = NAMES[runtime]
    parts = [
        f"{name}-cu{build}{part}"
        for build in _installed_builds(runtime)
        for part in ("", "-libs", "-bindings")
    ]
    return f"Run `pip uninstall -y {name} {' '.join(parts)} && {_pip_install(runtime, cuda)}`."


def _pip_install(runtime: str, cuda: int | None) -> str:
    name = f"{NAMES[runtime]}-cu{cuda}" if cuda else NAMES[runtime]
    return f"pip install {name}~=1.7.1" if runtime == "rtx" else f"pip install {name}"

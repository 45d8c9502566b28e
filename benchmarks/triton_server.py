"""The real Triton server of the wheel nvidia-pytriton, on loopback. `make triton` installs it."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).parents[1]
WHEELS = ROOT / "build" / "triton"  # with the numpy 1 that this server needs
LOOPBACK = "127.0.0.1"
_OTHER_LISTENERS = ("grpc", "metrics", "sagemaker", "vertex-ai")


@contextmanager
def serving(
    flags: Sequence[str],
    *,
    wheels: Path = WHEELS,
    backends: Mapping[str, Path] | None = None,
    packages: Sequence[Path] | None = None,
    patience: float = 120,
) -> Iterator[int]:
    """Yield its HTTP port once all models are ready. `backends` are folders, besides Python's.

    Models import from `packages`, by default `wheels`, and then from wherever this process does.
    It gets `patience` seconds to start.
    """
    home = wheels.absolute() / "pytriton" / "tritonserver"
    with tempfile.TemporaryDirectory() as name, socket.socket() as free:
        scratch, log = Path(name), Path(name, "log")
        free.bind((LOOPBACK, 0))
        port: int = free.getsockname()[1]
        free.close()
        command = [
            *(str(home / "bin" / "tritonserver"), *flags),
            f"--backend-directory={_link_backends(scratch / 'backends', home, backends or {})}",
            *(f"--http-address={LOOPBACK}", f"--http-port={port}"),
            *(f"--allow-{listener}=false" for listener in _OTHER_LISTENERS),
        ]
        variables = _python(scratch / "venv", [wheels] if packages is None else packages)
        with log.open("w") as output:
            server = subprocess.Popen(command, env=variables, stdout=output, stderr=output)
        try:
            deadline = time.monotonic() + patience
            while not _is_listening(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"Triton did not start:\n{log.read_text()}")
                time.sleep(0.05)
            yield port
        finally:
            server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(patience / 5)
            server.kill()
            server.wait()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def _link_backends(folder: Path, home: Path, others: Mapping[str, Path]) -> Path:
    """The wheel has a stub for each Python, and the backend looks for one beside itself."""
    (folder / "python").mkdir(parents=True)
    stubs = home / "python_backend_stubs" / sysconfig.get_python_version()
    for file in (*home.glob("backends/python/*"), *stubs.iterdir()):
        (folder / "python" / file.name).symlink_to(file)
    for name, other in others.items():
        (folder / name).symlink_to(other.absolute())
    return folder


def _python(folder: Path, packages: Sequence[Path]) -> dict[str, str]:
    """The stub ignores PYTHONPATH, and takes the packages of the first python3 on the PATH."""
    venv.create(folder, symlinks=True)
    paths = (path.absolute() for path in (*packages, ROOT, *map(Path, sys.path)))
    (site,) = folder.glob("lib/python*/site-packages")
    (site / "paths.pth").write_text("".join(f"{path}\n" for path in paths))
    variables = dict(os.environ)
    for key, first in (("PATH", folder / "bin"), ("LD_LIBRARY_PATH", Path(sys.base_prefix, "lib"))):
        variables[key] = os.pathsep.join(filter(None, [str(first), variables.get(key)]))
    return variables

"""The command line in a process of its own, as a user runs it."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

# Root may write anywhere until it gives up these capabilities.
AS_A_USER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)


def start(*args, memory=None, file_size=None):
    """The limits are in bytes. The command gets a process group, as it does from a shell."""

    def prepare():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a script's background jobs ignore it
        for kind, limit in ((resource.RLIMIT_DATA, memory), (resource.RLIMIT_FSIZE, file_size)):
            if limit is not None:
                resource.setrlimit(kind, (limit, limit))

    return subprocess.Popen(
        [*AS_A_USER, sys.executable, "-m", "trtsurgeon", *args],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # its buffers grow with the cores
        preexec_fn=prepare,
        start_new_session=True,
    )


def finish(process, code):
    """What it printed on standard error."""
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == code, output + errors
    assert "Traceback" not in errors
    return errors


def folder_content():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

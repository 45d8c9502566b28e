"""The command line in a shell: completion, colour, pipes and -v."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.cli.test_cli import LEAKY
from tests.support.graphs import parse, save

pytestmark = pytest.mark.heavy

COMMAND = [sys.executable, "-m", "trtsurgeon"]
COLOUR = re.compile(r"\x1b\[(\d+;)*[349]\d(;\d+)*m")
NAME = "café " + "long " * 40


@pytest.fixture(autouse=True)
def model(monkeypatch):
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm-256color")
    model = parse(LEAKY)
    model.graph.node[0].name = NAME
    save(model)


def piped(*args):
    return subprocess.run([*COMMAND, *args], capture_output=True, text=True, check=True)


def on_a_terminal(*args):
    ours, theirs = pty.openpty()
    with subprocess.Popen([*COMMAND, *args], stdout=theirs, stderr=theirs):
        os.close(theirs)
        shown = b""
        with os.fdopen(ours, "rb", 0) as screen, suppress(OSError):  # how Linux says "the end"
            while chunk := screen.read(4096):
                shown += chunk
    return shown.decode()


def test_colour_on_a_terminal_unless_no_color(monkeypatch):
    assert COLOUR.search(on_a_terminal("replace", "model.onnx"))
    monkeypatch.setenv("NO_COLOR", "1")
    shown = on_a_terminal("replace", "model.onnx")
    assert "Wrote model.surgeon.onnx" in shown
    assert not COLOUR.search(shown)


def test_a_pipe_gets_whole_plain_lines_in_any_encoding(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    done = piped("replace", "model.onnx")
    assert NAME.strip().replace("é", r"\xe9") in done.stdout
    assert ("\x1b" in done.stdout, done.stderr) == (False, "")


def test_verbose_shows_tensorrts_log_beside_clean_json():
    quiet, verbose = (
        piped("build", "model.onnx", "--runtime=rtx", "--json", *v) for v in ([], ["-v"])
    )
    assert ["[TensorRT]" in done.stderr for done in (quiet, verbose)] == [False, True]
    assert json.loads(verbose.stdout)["engine"] == "model.engine"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("re", "replace restore"),
        ("export t", "triton"),
        ("compare --l", "--library --letterbox --locate"),
        ("build --runtime r", "rtx"),
    ],
)
def test_completion_in_bash(typed, offered):
    script = f"""eval "$(_TRTSURGEON_COMPLETE=bash_source trtsurgeon)"
        COMP_WORDS=(trtsurgeon {typed}) COMP_CWORD={len(typed.split())}
        _trtsurgeon_completion trtsurgeon
        echo "${{COMPREPLY[@]}}" """
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-c", script], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.stdout.strip() == offered, done.stderr

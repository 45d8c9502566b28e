"""The order of imports that docs/architecture.md gives."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import trtsurgeon
from tests.support.graphs import ROOT

PACKAGE = ROOT / "trtsurgeon"
LAYERS = ["cli", "commands", "serving", "diagnose", "compare", "accuracy", "builder", "tensorrt8", "runners", "inputs", "lowering", "heads", "rules", "reshaping", "ops", "graph", "prediction", "sources", "runtime", "pipeline"]  # fmt: skip
SHARED = ["state", "files", "progress", "errors"]
# `Engine` loads this when it is given an ONNX file, and not before.
UPWARDS = {"trtsurgeon.runners.cpu_runner.CpuRunner": PACKAGE / "runtime" / "engine.py"}
MODULES = sorted(p for p in PACKAGE.rglob("*.py") if p.parent != PACKAGE or p.stem[0] != "_")


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS + SHARED)
def test_imports_point_down(layer):
    order = LAYERS + SHARED
    above = {f"trtsurgeon.{name}" for name in order[: order.index(layer)]}
    if layer != "cli":
        above |= {f"trtsurgeon.{name}" for name in trtsurgeon.__all__ if name not in order}
    for path in MODULES:
        if path.relative_to(PACKAGE).with_suffix("").parts[0] == layer:
            names = (name for name in imports(path) if UPWARDS.get(name) != path)
            assert not above & {".".join(name.split(".")[:2]) for name in names}, path


def test_no_imports_run_in_a_circle():
    """Those that only a type checker sees count too."""
    paths = {".".join(p.relative_to(ROOT).with_suffix("").parts): p for p in MODULES}
    needs = {
        module: {name if name in paths else name.rpartition(".")[0] for name in imports(path)}
        for module, path in paths.items()
    }
    assert set(graphlib.TopologicalSorter(needs).static_order()) >= paths.keys()


def test_only_the_builder_uses_tensorrt_8s_package():
    users = {p for p in MODULES if any(n.startswith("trtsurgeon.tensorrt8") for n in imports(p))}
    assert {path.relative_to(PACKAGE).parts[0] for path in users} == {"builder", "tensorrt8"}


def test_every_module_says_what_it_is_for():
    assert [path for path in MODULES if not ast.get_docstring(ast.parse(path.read_text()))] == []


def test_every_module_has_a_layer():
    tops = {path.relative_to(PACKAGE).with_suffix("").parts[0] for path in MODULES}
    assert tops <= {*LAYERS, *SHARED}


def test_tensorrt_is_reached_through_a_session_alone():
    for path in MODULES:
        assert not any(name.startswith("tensorrt") for name in imports(path)), path


def test_commands_holds_only_commands():
    homes = {getattr(trtsurgeon, name).__module__ for name in trtsurgeon.__all__}
    files = {f"trtsurgeon.commands.{path.stem}" for path in PACKAGE.glob("commands/[!_]*.py")}
    assert files <= homes


def test_the_process_that_builds_imports_nothing_heavy():
    script = (
        "import sys, trtsurgeon.runners.process, trtsurgeon.builder.building; print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert {"trtsurgeon", "numpy", "onnx"} & set(loaded.split()) == {"trtsurgeon"}


@pytest.mark.parametrize("folder", ["pipeline", "runtime"])
def test_what_a_deployed_program_loads_needs_numpy_alone(folder):
    modules = ", ".join(f"trtsurgeon.{folder}.{path.stem}" for path in PACKAGE.glob(f"{folder}/[!_]*.py"))  # fmt: skip
    script = f"import sys; before = set(sys.modules); import {modules}; print(*set(sys.modules) - before)"  # fmt: skip
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    packages = {name.split(".")[0] for name in done.stdout.split()}
    assert packages - sys.stdlib_module_names == {"trtsurgeon", "numpy"}


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [
        ("--help", "numpy"),
        ("doctor", "onnx"),
        ("predict empty.engine .", "onnx onnxruntime polygraphy"),
        ("build empty.engine", "onnxruntime polygraphy PIL"),
        ("compare empty.engine empty.engine", "polygraphy jinja2"),
    ],
)
def test_a_command_starts_without_what_it_does_not_need(line, unwanted):
    Path("empty.engine").touch()
    command = [sys.executable, "-X", "importtime", "-m", "trtsurgeon", *line.split()]
    log = subprocess.run(command, capture_output=True, text=True).stderr
    loaded = set(re.findall(r"^import time:.*\| +(\w+)", log, re.MULTILINE))
    assert loaded & {"click", *unwanted.split()} == {"click"}


def test_opening_an_engine_loads_no_onnx_package():
    script = """
import contextlib, pathlib, sys
from trtsurgeon import Detections, Engine, SurgeonError
pathlib.Path("empty.engine").touch()
with contextlib.suppress(SurgeonError):
    Engine("empty.engine")
print(*sys.modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    packages = {name.split(".")[0] for name in done.stdout.split()}
    assert "numpy" in packages
    assert not packages & {
        "onnx",
        "onnxruntime",
        "onnx_graphsurgeon",
        "polygraphy",
        "click",
        "rich",
    }

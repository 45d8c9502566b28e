"""The commands on a small detector, in processes of their own, as a user would type them."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trtsurgeon.progress import log

_LOAD_TWICE = """
import numpy, trtsurgeon
feed = {"images": numpy.random.default_rng(0).random((1, 3, 128, 128), numpy.float32)}
first, second = (trtsurgeon.Engine("model.engine") for _ in range(2))
expected = first(feed)
for _ in range(3):  # the later calls replay a CUDA graph
    numpy.testing.assert_equal(second(feed), expected)
"""
_COMPARE = "compare model.onnx model.engine"


@dataclass(frozen=True)
class Trial:
    name: str
    outcome: Literal["pass", "built, not run", "FAILED"]
    failure: str | None = None  # the step, and the end of what it printed


@dataclass(frozen=True)
class _Recipe:
    name: str
    replace: str
    build: str
    script: str | None = None


_RECIPES = (
    _Recipe("FP32, data-dependent shapes", "", ""),
    _Recipe("FP16, padded outputs", "--static", "--fp16 --plan tensorrt"),
    _Recipe("FP16, a chain", "--static", "--fp16 --plan chain"),
    _Recipe("embedded library, two engines", "--static", "--embed-plugins", _LOAD_TWICE),
)


def run_trials(runtime: str, can_run: bool, can_embed: bool) -> tuple[Trial, ...]:
    # They load the ONNX packages, which `doctor` otherwise does without.
    from trtsurgeon.builder.plans import lacks_chains
    from trtsurgeon.diagnose.small_detector import make_model

    model = make_model().SerializeToString()
    offered = {"--embed-plugins": can_embed, "chain": not lacks_chains()}
    recipes = (r for r in _RECIPES if all(offered.get(word, True) for word in r.build.split()))
    return tuple(_try(recipe, model, runtime, can_run) for recipe in recipes)


def _try(recipe: _Recipe, model: bytes, runtime: str, can_run: bool) -> Trial:
    log.info("Self-test: %s", recipe.name)
    lines = [f"replace model.onnx {recipe.replace}", f"build --runtime {runtime} {recipe.build}"]
    if can_run:
        lines.append(_COMPARE)
    steps = {f"`trtsurgeon {line.strip()}`": ["-m", "trtsurgeon", *line.split()] for line in lines}
    if can_run and recipe.script:
        steps["Running it from Python"] = ["-c", recipe.script]
    with tempfile.TemporaryDirectory(prefix="trtsurgeon-") as folder:
        Path(folder, "model.onnx").write_bytes(model)
        for step, arguments in steps.items():
            if failure := _failure(arguments, folder):
                return Trial(recipe.name, "FAILED", f"{step} {failure}")
    return Trial(recipe.name, "pass" if can_run else "built, not run")


def _failure(arguments: Sequence[str], folder: str) -> str | None:
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    last_lines = done.stdout.splitlines()[-12:]
    return "\n".join([f"exited with {done.returncode}:", *last_lines]) if done.returncode else None

"""The walk-throughs in samples/README.md, as typed. The one that needs torch is left out."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import trtsurgeon
from tests.support.graphs import ROOT, save

pytestmark = pytest.mark.heavy

SAMPLES = ROOT / "samples"
BLOCKS = re.findall(r"```sh\n(.*?)```", (SAMPLES / "README.md").read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "block", [b for b in BLOCKS if "torch" not in b], ids=lambda b: b.split()[1]
)
def test_walk_through(block):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(
        ["bash", "-ec", block], env=os.environ | {"SAMPLES": str(SAMPLES), "PATH": path}, check=True
    )
    assert Path("model.engine").stat().st_size > 0


def test_the_demo_finds_each_disc():
    sample = runpy.run_path(SAMPLES / "discs.py")
    path, picture = save(sample["make_model"](), "discs.onnx"), sample["make_picture"](zoom=1)
    (found,) = trtsurgeon.predict(path, picture, resize="letterbox", pixel_max=1)
    discs, found = sample["DISCS"], found[found.boxes[:, 0].argsort()]
    expected = sorted([x - r, y - r, x + r + 1, y + r + 1] for x, y, r, _ in discs)
    np.testing.assert_allclose(found.boxes, expected, atol=1)
    assert sorted(found.names) == sorted(disc[3].replace("lime", "green") for disc in discs)

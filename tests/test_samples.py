"""The walk-throughs in samples/README.md, as typed. The one that needs torch is left out."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.graphs import ROOT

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

"""Trained and real models from outside the project. Their licences keep them out of it."""

import shutil
from pathlib import Path

import numpy as np

from tests.support.graphs import ROOT

FIELD = ROOT.parent / "shared" / "field"


def field_models():
    """Those that come with an input."""
    models = (p for p in FIELD.glob("*/*.onnx") if p.with_suffix(".npz").exists())
    return sorted(str(p.relative_to(FIELD).with_suffix("")) for p in models)


def field_model(name):
    """A copy in the working folder, and its input."""
    with np.load(FIELD / f"{name}.npz") as arrays:
        return Path(shutil.copy(FIELD / f"{name}.onnx", "model.onnx")), dict(arrays)

"""Gets object detectors from ONNX into TensorRT: replace, build, compare.

Everything public is listed here. It is imported on first use, so that the command line starts fast.
"""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any

from trtsurgeon.errors import BadInput, MachineLacks, SurgeonError

if TYPE_CHECKING:
    from trtsurgeon.commands.bench import BenchResult, bench
    from trtsurgeon.commands.build import BuildResult, build
    from trtsurgeon.commands.compare import CompareResult, compare, compare_func
    from trtsurgeon.commands.doctor import DoctorResult, doctor
    from trtsurgeon.commands.evaluate import EvaluateResult, evaluate
    from trtsurgeon.commands.export import (
        DeepStreamResult,
        ExportResult,
        export_deepstream,
        export_triton,
    )
    from trtsurgeon.commands.inspect import InspectResult, inspect
    from trtsurgeon.commands.predict import Prediction, Predictions, PredictResult, predict
    from trtsurgeon.commands.quantize import QuantizeResult, quantize
    from trtsurgeon.commands.replace import ReplaceResult, replace
    from trtsurgeon.commands.restore import RestoreResult, restore
    from trtsurgeon.pipeline import Detections
    from trtsurgeon.runtime.engine import Engine, load_plugins

# onnxruntime reports to Microsoft unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.1.0"
__all__ = [
    "BadInput",
    "BenchResult",
    "BuildResult",
    "CompareResult",
    "DeepStreamResult",
    "Detections",
    "DoctorResult",
    "Engine",
    "EvaluateResult",
    "ExportResult",
    "InspectResult",
    "MachineLacks",
    "PredictResult",
    "Prediction",
    "Predictions",
    "QuantizeResult",
    "ReplaceResult",
    "RestoreResult",
    "SurgeonError",
    "bench",
    "build",
    "compare",
    "compare_func",
    "doctor",
    "evaluate",
    "export_deepstream",
    "export_triton",
    "inspect",
    "load_plugins",
    "predict",
    "quantize",
    "replace",
    "restore",
]
# The rest are in the modules of commands/ that have their names.
_MODULES = {
    "Detections": "pipeline",
    "Engine": "runtime.engine",
    "Prediction": "commands.predict",
    "Predictions": "commands.predict",
    "load_plugins": "runtime.engine",
    "DeepStreamResult": "commands.export",
    "export_deepstream": "commands.export",
    "export_triton": "commands.export",
    "compare_func": "commands.compare",
}

# `trtsurgeon.compare` is the function. Python binds a subpackage to its name on the first import
# alone, so the folder of that name is imported here and unbound.
importlib.import_module("trtsurgeon.compare")
globals().pop("compare", None)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'trtsurgeon' has no attribute {name!r}")
    module = _MODULES.get(name) or f"commands.{name.removesuffix('Result').lower()}"
    return getattr(importlib.import_module(f"trtsurgeon.{module}"), name)

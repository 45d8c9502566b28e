"""The range of each tensor over the calibration images.

onnxruntime's collector chooses it from a histogram, which it would widen bin by bin. So a first
pass over the images fixes the bins.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout

import numpy as np

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Model, Tensors
from trtsurgeon.ops.cpu import on_cpu
from trtsurgeon.progress import log

METHODS = ("minmax", "percentile", "entropy")
PERCENTILE = 99.999
_BINS = {"percentile": 2048, "entropy": 1024}  # entropy's search takes their square in time
_LEVELS = 255

Batches = Callable[[str], Iterable[Tensors]]  # one pass over the images, shown under this title


def take_ranges(model: Model, batches: Batches, method: str) -> dict[str, float]:
    """The largest magnitude that each of the model's outputs is to keep."""
    from onnxruntime.quantization.calibrate import HistogramCollector  # slow to import

    run = on_cpu(model, "the model on these images", cure="Export it with ops that onnxruntime has")
    peaks: dict[str, float] = {}
    for outputs in map(run, batches("Calibrating ranges")):
        for name, array in outputs.items():
            peak = float(max(array.max(initial=0), -array.min(initial=0)))
            if not np.isfinite(peak):
                raise BadInput(
                    f"The tensor '{name}' is not finite on these images, so it has no range. "
                    "Check how the images are prepared: --mean, --std and --pixel-max."
                )
            peaks[name] = max(peaks.get(name, 0), peak)
    if method == "minmax":
        return peaks
    # `symmetric` would take a slower histogram, and this way the tails are cut evenly too.
    collector = HistogramCollector(method, False, _BINS[method], _LEVELS, PERCENTILE, "same")
    with redirect_stdout(io.StringIO()):  # it prints as it goes, which would spoil --json
        collector.collect({name: np.array([-n, n], np.float32) for name, n in peaks.items()})
        for outputs in map(run, batches("Collecting histograms")):
            collector.collect(outputs)
        log.info("Choosing ranges by %s", method)
        found = collector.compute_collection_result()
    return {name: float(np.abs(found[name][:2]).max()) for name in peaks}

"""The range of each tensor over the calibration images, from onnxruntime's calibrators.

They keep every tensor of every image until they are asked for a result, and widen their histograms
bin by bin. So they get one batch at a time, and bins that a first pass has fixed.
"""

from __future__ import annotations

import io
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import calibrate

from trtsurgeon.errors import BadInput, SurgeonError
from trtsurgeon.graph import Model, Tensors
from trtsurgeon.graph.runnable import literal_options, runnable_proto
from trtsurgeon.graph.storage import save_proto
from trtsurgeon.progress import log

METHODS = ("minmax", "percentile", "entropy")
PERCENTILE = 99.999
_BINS = {"percentile": 2048, "entropy": 1024}  # entropy's search takes their square in time
_LEVELS = 255

Batches = Callable[[str], Iterable[Tensors]]  # one pass over the images, shown under this title


def take_ranges(
    model: Model, tensors: Sequence[str], batches: Batches, method: str
) -> dict[str, float]:
    with tempfile.TemporaryDirectory(prefix="trtsurgeon-") as folder, _quietly():
        path = Path(folder, "model.onnx")
        save_proto(runnable_proto(model), model.folder, path)
        extremes = _started(calibrate.MinMaxCalibrater, path, tensors)
        peaks = _collect(extremes, batches("Calibrating ranges"))
        del extremes
        if name := next((name for name in tensors if not np.isfinite(peaks[name])), None):
            raise BadInput(
                f"The tensor '{name}' is not finite on these images, so it has no range. "
                "Check how the images are prepared: --mean, --std and --pixel-max."
            )
        if method == "minmax":
            return peaks
        histograms = _started(calibrate.HistogramCalibrater, path, tensors)
        # `symmetric` would take a slower histogram, and this way the tails are cut evenly too.
        collector = calibrate.HistogramCollector(
            method, False, _BINS[method], _LEVELS, PERCENTILE, "same"
        )
        collector.collect(
            {name: np.array([-peak, peak], np.float32) for name, peak in peaks.items()}
        )
        histograms.collector = collector
        for feed in batches("Collecting histograms"):
            histograms.collect_data(_reader(feed))
        log.info("Choosing ranges by %s", method)
        found = collector.compute_collection_result()
    return {name: _widest(found[name][:2]) for name in tensors}


def _started(kind: Any, path: Path, tensors: Sequence[str]) -> Any:
    """A calibrator for these tensors alone. By itself it takes all that touch a type of node."""
    infos = {
        name: onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        for name in tensors
    }
    calibrator = kind(path, augmented_model_path=str(path.with_name(f"{kind.__name__}.onnx")))
    calibrator.select_tensors_to_calibrate = lambda _: (set(tensors), infos)
    graph = calibrator.model.graph
    described = {info.name for info in (*graph.input, *graph.output, *graph.value_info)}
    graph.value_info.extend(info for name, info in infos.items() if name not in described)
    calibrator.augment_graph()
    calibrator.infer_session = onnxruntime.InferenceSession(
        calibrator.augmented_model_path, literal_options(), providers=["CPUExecutionProvider"]
    )
    return calibrator


def _collect(calibrator: Any, feeds: Iterable[Tensors]) -> dict[str, float]:
    for feed in feeds:
        calibrator.collect_data(_reader(feed))
    return {name: _widest(data.range_value) for name, data in calibrator.compute_data().items()}


def _reader(feed: Tensors) -> Any:
    feeds = iter([feed])
    return SimpleNamespace(get_next=lambda: next(feeds, None))


def _widest(ends: Any) -> float:
    return float(np.abs(ends).max())


@contextmanager
def _quietly() -> Iterator[None]:
    """The calibrators print as they go, which would spoil --json."""
    try:
        with redirect_stdout(io.StringIO()):
            yield
    except (SurgeonError, MemoryError, OSError):
        raise
    except Exception as error:  # onnxruntime's errors share no base class
        raise BadInput(
            "onnxruntime cannot run the model on these images. Export it with ops that "
            f"onnxruntime has. It said:\n{str(error)[:600]}"
        ) from error

"""Running a model in onnxruntime on the CPU."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Array, Model, Tensors
from trtsurgeon.graph.runnable import literal_options, runnable_proto
from trtsurgeon.graph.storage import save_proto
from trtsurgeon.ops.catalog import expand, plugin_nodes

Run = Callable[[Mapping[str, Array]], Tensors]


def on_cpu(
    model: Model, title: str, threads: int = 0, cure: str = "Pass valid inputs with --inputs"
) -> Run:
    """Plugin nodes run as their definitions, which this puts in their place."""
    import onnxruntime  # slow to import

    options = literal_options()
    options.intra_op_num_threads = threads  # 0 takes every core
    expand(plugin_nodes(model))
    onnxruntime.set_default_logger_severity(3)  # it warns of its own max-mode RoiAlign
    with tempfile.TemporaryDirectory(prefix="trtsurgeon-") as folder:
        path = Path(folder, "model.onnx")
        save_proto(runnable_proto(model), model.folder, path)
        with _refusals(
            f"onnxruntime cannot load {title}", "Export it with ops that onnxruntime has"
        ):
            session = onnxruntime.InferenceSession(
                path, options, providers=["CPUExecutionProvider"]
            )
    names = [output.name for output in session.get_outputs()]

    def run(feed: Mapping[str, Array]) -> Tensors:
        with _refusals(f"onnxruntime cannot run {title}", cure):
            outputs = session.run(None, dict(feed))
        return dict(zip(names, map(np.asarray, outputs), strict=True))

    return run


@contextmanager
def _refusals(what: str, cure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its errors share no base class
        raise BadInput(f"{what}. {cure}. It said:\n{str(error)[:600]}") from error

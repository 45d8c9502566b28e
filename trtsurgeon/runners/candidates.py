"""What `compare` checks, opened to be run: an engine, an ONNX model, or saved outputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from trtsurgeon import ops
from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Array, Builder, Model, Tensors
from trtsurgeon.graph.quantization import quantized_nodes
from trtsurgeon.graph.storage import read_proto
from trtsurgeon.heads.assembly import computes_in_half
from trtsurgeon.ops.cpu import Run, on_cpu
from trtsurgeon.pipeline.results import MASKS
from trtsurgeon.pipeline.steps import END_TO_END_KEY, Pipeline
from trtsurgeon.runners.child import open_engine, run_engine
from trtsurgeon.runners.process import TensorRtProcess
from trtsurgeon.runtime.loading import EngineFile, EngineInfo
from trtsurgeon.runtime.tensors import Lengths

BEST_SCORES = "trtsurgeon/best_scores"


@dataclass(frozen=True)
class Candidate:
    run: Run
    precision: str
    metadata: Mapping[str, str]
    engine: EngineInfo | None = None
    is_recorded: bool = False
    is_quantized: bool = False  # a model with Q/DQ nodes

    @property
    def shapes(self) -> dict[str, Lengths]:
        """Those that it is tuned for."""
        inputs = self.engine.inputs if self.engine else ()
        return {tensor.name: tensor.profile.opt for tensor in inputs if tensor.profile}


def precision_of(model: Model) -> str:
    return "fp16" if computes_in_half(model) else "fp32"


@contextmanager
def onnx_candidate(path: Path) -> Iterator[Candidate]:
    model = ops.open_model(read_proto(path), path.parent, inline=ops.OPS)
    precision, is_quantized = precision_of(model), bool(quantized_nodes(model.graph))
    if Pipeline.read(model.metadata):
        _add_best_scores(model)
    yield Candidate(on_cpu(model, str(path)), precision, model.metadata, is_quantized=is_quantized)


def _add_best_scores(model: Model) -> None:
    """A further output: each class's best score as the added NMS gets it, [images, classes]."""
    for node in reversed(model.graph.nodes):
        op = ops.plugin_of(node)
        if isinstance(op, ops.RotatedNms):
            op = op.upright
        if isinstance(op, ops.DetectionNms):
            b, op = Builder(model.graph, "best"), replace(op, score_threshold=-1, best_class=False)
            scores = op.candidate_scores(b, b.cast(node.inputs[1], np.float32))
            best = b.reduce("ReduceMax", scores, 1)
            best.name = BEST_SCORES
            model.graph.outputs.append(best)
            return


@contextmanager
def engine_candidate(file: EngineFile, runtime: str) -> Iterator[Candidate]:
    with TensorRtProcess(runtime) as process:
        info = process.call(open_engine, file)
        padded = MASKS if END_TO_END_KEY in info.metadata else None
        yield Candidate(
            run=lambda feed: process.call(run_engine, file, dict(feed), padded),
            precision=info.precision or "fp32",
            metadata=info.metadata,
            engine=info,
        )


def recorded_candidate(path: Path, runs: Sequence[Tensors]) -> Candidate:
    """Outputs that were saved, for one set of inputs after the other."""
    waiting = iter(runs)

    def run(feed: Mapping[str, Array]) -> Tensors:
        if (outputs := next(waiting, None)) is None:
            raise BadInput(
                f"{path} holds {len(runs)} sets of outputs, and there are more inputs. "
                "Give the --inputs that they were made from."
            )
        return outputs

    is_half = any(array.dtype == np.float16 for outputs in runs for array in outputs.values())
    return Candidate(run, "fp16" if is_half else "fp32", {}, is_recorded=True)

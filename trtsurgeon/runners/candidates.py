"""What `compare` checks, opened to be run: an engine, an ONNX model, or saved outputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trtsurgeon import ops
from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Array, Model, Tensors
from trtsurgeon.graph.quantization import quantized_nodes
from trtsurgeon.graph.storage import read_proto
from trtsurgeon.graph.walking import expose
from trtsurgeon.heads.assembly import computes_in_half
from trtsurgeon.ops.cpu import Run, on_cpu
from trtsurgeon.pipeline.results import MASKS
from trtsurgeon.pipeline.steps import END_TO_END_KEY, Pipeline
from trtsurgeon.runners.child import open_engine, run_engine
from trtsurgeon.runners.process import TensorRtProcess
from trtsurgeon.runtime.loading import EngineFile, EngineInfo
from trtsurgeon.runtime.tensors import Lengths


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
    """Where `replace` has added an NMS, it also gives the raw head that this reads."""
    model = ops.open_model(read_proto(path), path.parent, inline=ops.OPS)
    if pipeline := Pipeline.read(model.metadata):
        made = (value for node in model.graph.nodes for value in node.outputs)
        expose(model.graph, [value for value in made if value.name in pipeline.head.outputs])
    precision, is_quantized = precision_of(model), bool(quantized_nodes(model.graph))
    yield Candidate(on_cpu(model, str(path)), precision, model.metadata, is_quantized=is_quantized)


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

"""The side of a comparison that is checked: an engine or an ONNX file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trtsurgeon import ops
from trtsurgeon.engine.process import TensorRtProcess
from trtsurgeon.engine.running import EngineFile, EngineInfo, describe_engine, run_engine
from trtsurgeon.graph import Array
from trtsurgeon.graph.storage import read_proto
from trtsurgeon.lowering.profiles import Lengths
from trtsurgeon.ops.counts import read_counts
from trtsurgeon.verify.cpu import Run, Tensors, cpu_runner


@dataclass(frozen=True)
class Candidate:
    run: Run
    precision: str
    metadata: Mapping[str, str]
    engine: EngineInfo | None = None

    @property
    def shapes(self) -> dict[str, Lengths]:
        """Those that it is tuned for."""
        inputs = self.engine.inputs if self.engine else ()
        return {tensor.name: tensor.profile.opt for tensor in inputs if tensor.profile}

    def outputs_like(self, reference: Tensors, feed: Mapping[str, Array]) -> Tensors:
        """Its outputs as the reference has them: without padding, and with its int64."""
        outputs = self.run(feed)
        for name, count in read_counts(self.metadata).items():
            if count.output not in reference and {name, count.output} <= outputs.keys():
                rows = slice(max(int(outputs[count.output].item()), 0))
                outputs[name] = outputs[name][(slice(None),) * count.axis + (rows,)]
        for name, array in outputs.items():
            if (
                self.engine is not None
                and not self.engine.has_int64
                and array.dtype == np.int32
                and reference.get(name, array).dtype == np.int64
            ):
                outputs[name] = array.astype(np.int64)
        return outputs


@contextmanager
def onnx_candidate(path: Path) -> Iterator[Candidate]:
    model = ops.open_model(read_proto(path), path.parent, inline=ops.OPS)
    is_half = any(
        value.dtype == np.float16 for node in model.graph.walk() for value in node.outputs
    )
    with cpu_runner(model, str(path)) as run:
        yield Candidate(run, "fp16" if is_half else "fp32", model.metadata)


@contextmanager
def engine_candidate(file: EngineFile, runtime: str) -> Iterator[Candidate]:
    with TensorRtProcess(runtime) as process:
        info = process.call(describe_engine, file)
        # An engine that we did not build does not say; only its interface can.
        has_half = any(tensor.dtype == "float16" for tensor in (*info.inputs, *info.outputs))
        yield Candidate(
            run=lambda feed: process.call(run_engine, file, dict(feed)),
            precision=info.note.precision if info.note else "fp16" if has_half else "fp32",
            metadata=info.note.metadata if info.note else {},
            engine=info,
        )

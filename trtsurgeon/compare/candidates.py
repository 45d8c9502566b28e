"""The side of a comparison that is checked: an engine or an ONNX file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trtsurgeon import ops
from trtsurgeon.compare.padding import trim
from trtsurgeon.compare.tolerance import DEFAULTS
from trtsurgeon.engine.process import TensorRtProcess
from trtsurgeon.engine.running import EngineFile, EngineInfo, describe_engine, run_engine
from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Array, Model, Tensors
from trtsurgeon.graph.storage import read_proto
from trtsurgeon.heads.assembly import computes_in_half
from trtsurgeon.lowering.profiles import Lengths
from trtsurgeon.ops.counts import read_counts
from trtsurgeon.ops.cpu import Run, cpu_runner
from trtsurgeon.pipeline.results import MASKS, as_booleans


@dataclass(frozen=True)
class Candidate:
    run: Run
    precision: str
    metadata: Mapping[str, str]
    engine: EngineInfo | None = None
    is_recorded: bool = False

    @property
    def shapes(self) -> dict[str, Lengths]:
        """Those that it is tuned for."""
        inputs = self.engine.inputs if self.engine else ()
        return {tensor.name: tensor.profile.opt for tensor in inputs if tensor.profile}

    def like(
        self, reference: Mapping[str, Array], found: Mapping[str, Array]
    ) -> tuple[Tensors, dict[str, str]]:
        """Its outputs as the reference has them: without padding, and with its int64.

        Also what is wrong with the padding and the counts, by output.
        """
        outputs = dict(found)
        counts = {
            name: count
            for name, count in read_counts(self.metadata).items()
            if count.output not in reference and name in reference and name in outputs
        }
        faults = trim(outputs, counts)
        if MASKS in reference and MASKS in outputs and reference[MASKS].dtype == np.bool_:
            faults |= _read_masks(outputs, reference[MASKS].shape[-1])
        may_narrow = self.is_recorded or (self.engine is not None and not self.engine.has_int64)
        for name, array in outputs.items():
            was_int64 = reference.get(name, array).dtype == np.int64
            if may_narrow and was_int64 and array.dtype == np.int32:
                outputs[name] = array.astype(np.int64)
        return outputs, faults


def _read_masks(outputs: Tensors, width: int) -> dict[str, str]:
    """Turns an end-to-end model's masks into booleans, and returns their fault."""
    stored = outputs[MASKS]
    if stored.dtype not in (np.float16, np.int32):
        return {}
    outputs[MASKS] = masks = as_booleans(stored, width)
    if stored.dtype == np.float16 and (stored[masks] != 1).any():
        return {MASKS: "it holds other values than 0 and 1"}
    return {}


def precision_of(model: Model) -> str:
    return "fp16" if computes_in_half(model) else "fp32"


def common_precision(reference: Model, side: Candidate) -> str:
    """The coarser of the two sides'."""
    precisions = {precision_of(reference), side.precision}
    is_quantized = any(node.is_op("QuantizeLinear") for node in reference.graph.walk())
    # Any other arithmetic than onnxruntime's own flips quantization steps.
    if is_quantized and (side.engine is not None or precisions != {"fp32"}):
        return "int8"
    return max(precisions, key=list(DEFAULTS).index)


@contextmanager
def onnx_candidate(path: Path) -> Iterator[Candidate]:
    model = ops.open_model(read_proto(path), path.parent, inline=ops.OPS)
    precision = precision_of(model)
    with cpu_runner(model, str(path)) as run:
        yield Candidate(run, precision, model.metadata)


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

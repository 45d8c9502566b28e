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
from trtsurgeon.engine.running import (
    EngineFile,
    EngineInfo,
    describe_engine,
    run_engine,
    without_zero_rows,
)
from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Array, Model, Tensors
from trtsurgeon.graph.storage import read_proto
from trtsurgeon.heads.assembly import computes_in_half
from trtsurgeon.lowering.profiles import Lengths
from trtsurgeon.ops.counts import read_counts
from trtsurgeon.ops.cpu import Run, cpu_runner
from trtsurgeon.pipeline.results import COUNT, MASKS, as_booleans
from trtsurgeon.pipeline.steps import END_TO_END_KEY

_QUANTIZED = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
_ONE = np.float16(1).view(np.uint16)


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
            faults |= _read_masks(
                outputs,
                reference[MASKS].shape,
                self.engine is not None and END_TO_END_KEY in self.metadata,
            )
        may_narrow = self.is_recorded or (self.engine is not None and not self.engine.has_int64)
        for name, array in outputs.items():
            was_int64 = reference.get(name, array).dtype == np.int64
            if may_narrow and was_int64 and array.dtype == np.int32:
                outputs[name] = array.astype(np.int64)
        return outputs, faults


def _read_masks(outputs: Tensors, shape: tuple[int, ...], is_cut: bool) -> dict[str, str]:
    """Turns an end-to-end model's masks into booleans, and returns their fault.

    Most of them are padding, which is looked at once. An engine's come cut to the rows in use.
    """
    stored, counts = outputs[MASKS], outputs.get(COUNT, np.zeros(0)).ravel()
    is_readable = stored.dtype in (np.float16, np.int32) and stored.ndim == len(shape)
    if not is_readable or len(counts) != len(stored):
        return {}
    used = stored if is_cut else without_zero_rows(stored)
    drawn = as_booleans(used, shape[-1])
    rows = max(shape[1], used.shape[1]) if is_cut else stored.shape[1]
    outputs[MASKS] = np.zeros((len(stored), rows, *drawn.shape[2:]), np.bool_)
    outputs[MASKS][:, : used.shape[1]] = drawn
    if used.dtype == np.float16 and (used.view(np.uint16)[drawn] != _ONE).any():
        return {MASKS: "it holds other values than 0 and 1"}
    if any(masks[count:].any() for masks, count in zip(drawn, counts, strict=True)):
        return {MASKS: "its padding is not zeros"}
    return {}


def precision_of(model: Model) -> str:
    return "fp16" if computes_in_half(model) else "fp32"


def _is_quantized(model: Model) -> bool:
    return any(node.is_op(*_QUANTIZED) for node in model.graph.walk())


def common_precision(reference: Model, side: Candidate) -> str:
    """The coarser of the two sides'."""
    precisions = {precision_of(reference), side.precision}
    # Two Q/DQ models agree closely only in the same arithmetic. Any other flips some steps.
    is_alike = side.is_quantized and _is_quantized(reference) and precisions == {"fp32"}
    if (side.is_quantized or _is_quantized(reference)) and not is_alike:
        return "int8"
    return max(precisions, key=list(DEFAULTS).index)


@contextmanager
def onnx_candidate(path: Path) -> Iterator[Candidate]:
    model = ops.open_model(read_proto(path), path.parent, inline=ops.OPS)
    precision = precision_of(model)
    with cpu_runner(model, str(path)) as run:
        yield Candidate(run, precision, model.metadata, is_quantized=_is_quantized(model))


@contextmanager
def engine_candidate(file: EngineFile, runtime: str) -> Iterator[Candidate]:
    with TensorRtProcess(runtime) as process:
        info = process.call(describe_engine, file)
        # An engine that we did not build does not say; only its interface can.
        has_half = any(tensor.dtype == "float16" for tensor in (*info.inputs, *info.outputs))
        metadata = info.note.metadata if info.note else {}
        padded = MASKS if END_TO_END_KEY in metadata else None
        yield Candidate(
            run=lambda feed: process.call(run_engine, file, dict(feed), padded),
            precision=info.note.precision if info.note else "fp16" if has_half else "fp32",
            metadata=metadata,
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

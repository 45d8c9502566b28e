"""Bringing a candidate's outputs into the reference's form, and choosing their precision."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from trtsurgeon.compare.padding import trim
from trtsurgeon.compare.tolerance import DEFAULTS
from trtsurgeon.graph import Array, Model, Tensors
from trtsurgeon.graph.quantization import quantized_nodes
from trtsurgeon.ops.counts import read_counts
from trtsurgeon.pipeline.results import COUNT, MASKS, as_booleans
from trtsurgeon.pipeline.steps import END_TO_END_KEY
from trtsurgeon.runners.candidates import Candidate, precision_of
from trtsurgeon.runners.child import without_zero_rows

_ONE = np.float16(1).view(np.uint16)


def like_reference(
    candidate: Candidate, reference: Mapping[str, Array], found: Mapping[str, Array]
) -> tuple[Tensors, dict[str, str]]:
    """The candidate's outputs as the reference has them: without padding, and with its int64.

    Also what is wrong with the padding and the counts, by output.
    """
    outputs = dict(found)
    counts = {
        name: count
        for name, count in read_counts(candidate.metadata).items()
        if count.output not in reference and name in reference and name in outputs
    }
    faults = trim(outputs, counts)
    if MASKS in reference and MASKS in outputs and reference[MASKS].dtype == np.bool_:
        faults |= _read_masks(
            outputs,
            reference[MASKS].shape,
            candidate.engine is not None and END_TO_END_KEY in candidate.metadata,
        )
    may_narrow = candidate.is_recorded or (
        candidate.engine is not None and not candidate.engine.has_int64
    )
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


def common_precision(reference: Model, candidate: Candidate) -> str:
    """The coarser of the two sides'."""
    precisions = {precision_of(reference), candidate.precision}
    # Two Q/DQ models agree closely only in the same arithmetic. Any other flips some steps.
    quantized = [candidate.is_quantized, bool(quantized_nodes(reference.graph))]
    if any(quantized) and not (all(quantized) and precisions == {"fp32"}):
        return "int8"
    return max(precisions, key=list(DEFAULTS).index)

"""Converting an old model to a newer opset, and checking that its results are the same."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx

from trtsurgeon import ops
from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Array
from trtsurgeon.graph.raising import EXPORT_AGAIN, RAISED_OPSET, opset_of, raised
from trtsurgeon.inputs.generate import generate_inputs
from trtsurgeon.ops.cpu import on_cpu
from trtsurgeon.progress import log
from trtsurgeon.rules.migration import needed_opset

_OLDEST_REWRITTEN = 10  # the basic ops' definitions need it
_TOLERANCE = 1e-5  # the same kernels run on both sides, so this is generous


def raise_if_old(proto: onnx.ModelProto, path: Path) -> onnx.ModelProto:
    opset, target = opset_of(proto), needed_opset(proto)
    if opset >= target or any(entry.domain == ops.DOMAIN for entry in proto.opset_import):
        return proto
    log.info("Raising %s from opset %d", path, opset)
    new = proto
    try:
        if opset < RAISED_OPSET:
            new = raised(proto)
            _check(proto, new, path)
        if target > RAISED_OPSET:  # for nodes that onnxruntime lacks, so there is no check
            new = raised(new, target)
    except BadInput as error:
        if opset < _OLDEST_REWRITTEN:
            raise
        log.warning("%s stays at opset %d, so fewer rewrites apply. %s", path, opset, error)
        return proto
    return new


def _check(old: onnx.ModelProto, new: onnx.ModelProto, path: Path) -> None:
    model = ops.open_model(old, path.parent)
    try:
        feed = generate_inputs(model, {}, seed=0)
        expected = on_cpu(model, str(path))(feed)
    except BadInput as error:
        log.warning(
            "%s is raised to opset %d unchecked, since it does not run on generated inputs. "
            "Check it with `trtsurgeon compare --inputs FILE`.",
            path,
            RAISED_OPSET,
        )
        log.debug("%s", error)
        return
    found = on_cpu(ops.open_model(new, path.parent), f"{path} at opset {RAISED_OPSET}")(feed)
    for name, array in expected.items():
        if not _is_close(array, found[name]):
            cause = f"Raising {path} to opset {RAISED_OPSET} would change its output '{name}'."
            raise BadInput.of(cause, EXPORT_AGAIN)


def _is_close(expected: Array, found: Array) -> bool:
    if expected.shape != found.shape or expected.dtype.kind != "f":
        return np.array_equal(expected, found)
    return np.allclose(found, expected, _TOLERANCE, _TOLERANCE, equal_nan=True)

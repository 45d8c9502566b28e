"""Real exports, where a folder of them is at hand: equal once restored, and built in FP16."""

import onnx
import pytest

import trtsurgeon
from tests.support.field import FIELD, field_model, field_models
from tests.support.graphs import Surgery, shape_flags, walk

pytestmark = pytest.mark.heavy


def ops_of(name):
    return {(n.domain, n.op_type) for n in walk(onnx.load(FIELD / f"{name}.onnx").graph)}


OPS = {name: ops_of(name) for name in field_models()}
STANDARD = [
    name
    for name, ops in OPS.items()
    if all(not domain and onnx.defs.has(op) and op != "DeformConv" for domain, op in ops)
]
TAILS = [name for name in STANDARD if ("", "NonMaxSuppression") in OPS[name]]


@pytest.mark.parametrize(
    ("name", "static"), [(name, False) for name in STANDARD] + [(name, True) for name in TAILS]
)
def test_it_restores_to_equal_outputs_and_builds_in_fp16(name, static):
    path, feed = field_model(name)
    Surgery(path, static=static).check(feed)
    flags = {"opt_shapes": shape_flags(path, feed)["opt_shapes"]}
    built = trtsurgeon.build(fp16=True, runtime="rtx", **flags)
    assert built.engine.stat().st_size > 0
    if ("", "Conv") in OPS[name]:
        assert built.precision == ("int8" if ("", "QuantizeLinear") in OPS[name] else "fp16")

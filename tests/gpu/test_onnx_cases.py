"""ONNX's own node cases through engines: one for each op, with its cases side by side."""

import pytest

import trtsurgeon
from tests.gpu.building import build
from tests.support.graphs import save
from tests.support.onnx_cases import OPS, cases_of, side_by_side

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("op", OPS)
def test_the_cases_that_are_replaced(op):
    cases = [case for case in cases_of(op) if not case.reason_to_keep]
    model, feed = side_by_side(cases)
    assert not trtsurgeon.replace(save(model), all=True).kept
    built = build()
    assert max(built.plugins.values()) == len(cases)
    outputs = trtsurgeon.Engine(built.engine)(feed)
    for case in cases:
        case.check(outputs)

"""ONNX's own node cases through `replace --all` and `restore`."""

import pytest

import trtsurgeon
from tests.support.graphs import Surgery
from tests.support.onnx_cases import OPS, cases_of, side_by_side

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("op", OPS)
def test_each_case_passes_or_is_kept_with_its_reason(op):
    cases = cases_of(op)
    for case in cases:
        surgery = Surgery(case.model, all=True)
        if case.reason_to_keep:
            assert case.reason_to_keep in surgery.reasons, case.name
            assert surgery.model == case.model, case.name
        else:
            assert surgery.plugins and op not in surgery.ops and not surgery.reasons, case.name
        case.check(surgery.run(case.feed))

    # The model that tests/gpu runs.
    replaceable = [case for case in cases if not case.reason_to_keep]
    model, feed = side_by_side(replaceable)
    outputs = Surgery(model, all=True).run(feed)
    for case in replaceable:
        case.check(outputs)
    assert max(trtsurgeon.build(runtime="rtx").plugins.values()) == len(replaceable)

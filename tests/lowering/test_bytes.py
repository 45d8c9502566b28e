"""uint8 in mid-graph."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trtsurgeon
from tests.support.graphs import assert_same, parse, run, save
from tests.support.lowering import lowered
from trtsurgeon.graph.convert import to_proto

# Each makes the bytes `$out` of the bytes `$in`.
STEPS = [
    "$out = Transpose($in)",
    "$out = Add($in, $in)",
    "$out = Sub(some, $in)",
    "$out = Mul($in, some)",
    "$out = Div($in, some)",
    "$out = Max($in, some)",
    "$m = Greater($in, some) $out = Cast<to=2>($m)",
    "$m = Equal($in, bytes) $out = Where($m, some, $in)",
    "$i = Cast<to=7>($in) $n = Neg($i) $out = Cast<to=2>($n)",
    "$f = Cast<to=1>($in) $h = Mul($f, share) $out = Cast<to=2>($h)",
]


def chain(steps):
    names = ["bytes", *(f"t{n}" for n in range(len(steps) - 1)), "y"]
    lines = [
        step.replace("$in", names[n]).replace("$out", names[n + 1]).replace("$", f"s{n}")
        for n, step in enumerate(steps)
    ]
    text = f"(uint8[4,4] bytes) => (uint8[4,4] y, float[4,4] z) {{ {' '.join(lines)} z = Cast<to=1>(y) }}"
    return parse(text, some=np.uint8([1, 7, 130, 255]), share=0.7)


@settings(max_examples=40)
@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=4))
def test_bytes_are_left_only_at_the_ends_and_keep_their_values(steps):
    model, feed = chain(steps), {"bytes": np.arange(0, 256, 17, np.uint8).reshape(4, 4)}
    job = lowered(model)
    graph = job.model.graph
    for node in graph.nodes:
        for value in (*node.inputs, *node.outputs):
            if value.dtype == np.uint8:
                assert node.is_op("Cast") and (node.output.is_float or node.inputs[0].is_float)
                assert value in graph.inputs or value.consumers == [graph.sink]
    assert_same(run(to_proto(job.model), feed), run(model, feed))


@pytest.mark.heavy
def test_they_build():
    assert trtsurgeon.build(save(chain(STEPS)), runtime="rtx").engine.exists()

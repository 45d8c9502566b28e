import os
import signal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trtsurgeon
from tests.support.graphs import export, parse, save
from trtsurgeon import ops
from trtsurgeon.graph.convert import to_proto
from trtsurgeon.lowering.precision.half import to_half
from trtsurgeon.lowering.profiles import parse_shapes
from trtsurgeon.runners.process import TensorRtProcess

pytestmark = pytest.mark.heavy

W = np.full((4, 4, 1, 1), 0.25)


def halved(body, keep=(), **constants):
    model = ops.open_model(
        parse(f"(float[1,4,2,2] x) => (float[A,B,C,D] y) {{ {body} }}", w=W, **constants), Path()
    )
    return to_half(model.graph, keep), to_proto(model)


def test_weights_become_half_and_the_interface_does_not():
    report, proto = halved("y = Conv(x, w)")
    assert report.nodes == ("y",)
    assert [tensor.data_type for tensor in proto.graph.initializer] == [10]
    assert [v.type.tensor_type.elem_type for v in (*proto.graph.input, *proto.graph.output)] == [
        1,
        1,
    ]
    assert proto.graph.output[0].name == "y"


@pytest.mark.parametrize(
    ("body", "half"),
    [
        ("a = Conv(x, w) s = Sigmoid(a) m = Mul(a, s) y = Conv(m, w)", "a s m y"),
        ("a = Conv(x, w) r = Relu(a) s = Sigmoid(r) y = MaxPool<kernel_shape=[1,1]>(s)", "a r"),
        ("a = Conv(x, w) side = Add(a, x) area = Mul(side, x) y = Div(area, side)", "a"),
        ("a = Conv(x, w) p = Softmax(a) t = Identity(p) y = Conv(t, w)", "a"),
        ("a = Conv(x, w) y = MatMul(a, coding)", "a"),
        ("area = Mul(x, x) y = Div(area, x)", ""),
    ],
    ids=["between dense layers", "scores", "boxes", "expected sides", "box coding", "plain IoU"],
)
def test_only_feature_maps_go_to_half(body, half):
    assert halved(body, coding=np.eye(2))[0].nodes == tuple(half.split())


def test_weights_beyond_half_and_named_nodes_stay_fp32():
    report, _ = halved(
        "a = Conv(x, huge) b = Conv(a, w) y = Conv(b, w)", keep=["[b]"], huge=W * 1e6
    )
    assert (report.nodes, report.too_large) == (("y",), ("a",))
    with pytest.raises(trtsurgeon.BadInput, match="matches no"):
        halved("y = Conv(x, w)", keep=["typo"])


names = st.from_regex(r"[A-Za-z_/][\w/. ]{0,8}[a-z](:0)?|\d{1,3}", fullmatch=True)


@given(
    st.dictionaries(names, st.lists(st.integers(0, 999), min_size=1, max_size=4).map(tuple)),
    st.sampled_from("xX,"),
)
def test_shapes_are_read_as_typed(shapes, separator):
    text = ",".join(f"{name}:{separator.join(map(str, shape))}" for name, shape in shapes.items())
    assert parse_shapes(text, "--shapes") == shapes


DYNAMIC = '(float[N,3,H,W] "in:0") => (float[N,3,H,W] y) { y = LeakyRelu("in:0") }'


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--opt-shapes in:0:1x3x640x640"),
        ({"opt_shapes": "x:1x3x8x8"}, "the inputs are 'in:0'"),
        ({"opt_shapes": "in:0:1x4x8x8"}, r"but it is \?x3x\?x\?"),
        ({"opt_shapes": "in"}, "cannot read"),
        ({"min_shapes": "in:0:2x3x8x8", "max_shapes": "in:0:1x3x8x8"}, "must rise"),
        ({"workspace": "lots"}, "--workspace"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(trtsurgeon.BadInput, match=message):
        trtsurgeon.build(save(parse(DYNAMIC)), **options)


def test_a_dynamic_engine_with_a_timing_cache_and_the_library_inside():
    trtsurgeon.replace(save(parse(DYNAMIC)))
    options = {
        "min_shapes": "in:0:1x3x8x8",
        "max_shapes": "in:0:4x3x64x64",
        "workspace": "1G",
        "timing_cache": "times",
    }
    plain, embedding = (
        trtsurgeon.build(None, f"{e}.engine", embed_plugins=e, runtime="rtx", **options)
        for e in (False, True)
    )
    assert plain.profiles["in:0"].opt == (4, 3, 64, 64)
    assert Path("times").exists()
    assert embedding.library is None
    assert (
        embedding.engine.stat().st_size > plain.library.stat().st_size > plain.engine.stat().st_size
    )


def test_k_is_checked_against_the_smallest_shape():
    model = save(parse("(float[N] x) => (float[4] v, int64[4] i) { v, i = TopK(x, k) }", k=[4]))
    with pytest.raises(trtsurgeon.BadInput, match="top 4 of only 3"):
        trtsurgeon.build(model, min_shapes="x:3", max_shapes="x:9")


@pytest.mark.parametrize(
    ("name", "node"),
    [("ops_nms_ts_op17", "/NonMaxSuppression"), ("ops_roialign_aligned_ts_op17", "/RoiAlign")],
)
def test_a_failure_names_the_node_and_the_cure(name, node):
    with pytest.raises(trtsurgeon.BadInput, match=f"node '{node}.*trtsurgeon replace"):
        trtsurgeon.build(export(name)[0], runtime="rtx")
    assert not Path("model.engine").exists()


def crash(session):
    os.kill(os.getpid(), signal.SIGSEGV)


def test_a_crash_is_a_message():
    with (
        TensorRtProcess("rtx") as process,
        pytest.raises(trtsurgeon.BadInput, match="Segmentation"),
    ):
        process.call(crash)


def test_a_child_serves_until_it_fails_and_then_starts_anew():
    with TensorRtProcess("rtx") as process:
        first = process.call(own_id)
        assert (process.version[:2], process.call(own_id)) == ("1.", first)
        with pytest.raises(trtsurgeon.BadInput):
            process.call(crash)
        assert process.call(own_id) != first


def own_id(session):
    return os.getpid()

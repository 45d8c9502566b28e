"""Graphs that differ from an exporter's in one place give their own result, or are left alone."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import trtsurgeon
from tests.support.graphs import Surgery, export, run, save, walk

pytestmark = pytest.mark.heavy

SWAPS = {
    "Add": "Sub",
    "Sub": "Add",
    "Mul": "Div",
    "Div": "Mul",
    "Floor": "Ceil",
    "Sqrt": "Abs",
    "Log": "Relu",
}
SWAPS |= {
    "Greater": "Less",
    "GreaterOrEqual": "Greater",
    "ReduceMax": "ReduceMin",
    "ReduceMin": "ReduceMax",
    "Equal": "Less",
}


def mutations(model):
    """Functions that each change one small constant or one operator, in a detector past its backbone."""

    def nudge(tensor):
        array = numpy_helper.to_array(tensor).copy()
        array.flat[-1] = (
            array.flat[-1] * 1.5 + 0.25 if array.dtype.kind == "f" else array.flat[-1] ^ 1
        )
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))

    nodes = list(walk(model.graph))
    nodes = nodes[
        next((i for i, n in enumerate(nodes) if n.op_type in ("TopK", "NonZero")), 0)
        * (len(nodes) > 400) :
    ]
    tensors = [
        *model.graph.initializer,
        *(n.attribute[0].t for n in nodes if n.op_type == "Constant"),
    ]
    changes = [lambda t=t: nudge(t) for t in tensors if 0 < np.prod(t.dims) <= 4]
    return changes + [
        lambda n=n: setattr(n, "op_type", SWAPS[n.op_type]) for n in nodes if n.op_type in SWAPS
    ]


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("ops_msroialign_dynamo_op18", 25),
        ("ops_msroialign_ts_op17", 25),
        ("ops_pooler_mmdet_ts_op17", 15),
        ("ops_batched_nms_ts_op17", 5),
        ("paddle_multiclass_nms3_op16", 10),
        ("tf_combined_nms_op17", 10),
        ("tv_maskrcnn_op17", 8),
        ("tv_keypointrcnn_op17", 8),
        ("tv_ssdlite_op17", 8),
    ],
)
def test_one_change(name, wanted):
    path, feed = export(name)
    checked = 0
    for index in np.random.default_rng(0).permutation(len(mutations(onnx.load(path)))):
        model = onnx.load(path)
        mutations(model)[index]()
        try:
            run(model, feed)
        except Exception:  # it no longer is a valid model
            continue
        Surgery(save(model, "changed.onnx"), all=True).check(feed)
        if (checked := checked + 1) == wanted:
            break
    assert checked == wanted


def test_a_near_miss_names_its_node_and_distributes_the_boxes():
    path, feed = export("ops_msroialign_dynamo_op18")
    model = onnx.load(path)
    pool = next(node for node in model.graph.node if node.op_type == "RoiAlign")
    model.graph.node.add(op_type="Tanh", name="extra", input=["pooled"], output=pool.output)
    pool.output[0] = "pooled"
    surgery = Surgery(model, static=True)
    assert surgery.plugins == {"DistributeFpnProposals": 1, "RoiAlign": 4}
    assert "not a plain RoiAlign (node 'extra')" in surgery.reasons
    surgery.check(feed)
    trtsurgeon.build(runtime="rtx")


def test_a_loop_that_pastes_differently_is_kept():
    path, feed = export("tv_maskrcnn_op17")
    model = onnx.load(path)
    resize = [node for node in walk(model.graph) if node.op_type == "Resize"][-1]
    next(
        a for a in resize.attribute if a.name == "coordinate_transformation_mode"
    ).s = b"asymmetric"
    surgery = Surgery(model)
    assert "does not paste masks" in surgery.reasons
    surgery.check(feed)
    with pytest.raises(trtsurgeon.BadInput, match="padded rows: the loop does not paste"):
        trtsurgeon.replace("model.onnx", static=True)

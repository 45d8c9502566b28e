"""Other projects' nodes against their contracts, through `replace`, `restore` and `build`."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import trtsurgeon
from tests.support import vendors
from tests.support.field import FIELD, field_model
from tests.support.graphs import Surgery, assert_same, f32, parse, save
from tests.support.vendors import EXAMPLES

pytestmark = pytest.mark.heavy


def check(example, model=None, atol=2e-5):
    surgery = Surgery(model or example.model())
    assert not surgery.result.custom_nodes and not surgery.result.kept
    expected = example.expected()
    assert all(array.any() for array in expected.values())
    assert_same(surgery.run(example.feed), expected, atol)
    return surgery


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_attribute_keeps_its_meaning(name):
    check(EXAMPLES[name], atol=1e-4 if name.startswith("pyramid") else 2e-5)


@pytest.mark.parametrize("name", vendors.by_torchvision())
def test_deformable_convolution_equals_torchvisions(name):
    check(vendors.by_torchvision()[name])


@pytest.mark.parametrize("name", [name for names in vendors.GROUPS.values() for name in names])
def test_lengths_may_be_open(name):
    model = EXAMPLES[name].model()
    for value in model.graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if not (value.name == "weights" and axis > 2):  # an attention's levels and points
                dim.dim_param = f"{value.name}{axis}"
    check(EXAMPLES[name], model, atol=1e-4)


@pytest.mark.parametrize("name", vendors.GROUPS)
def test_they_pass_compare_and_build_in_fp16(name):
    model, feed = vendors.group(name)
    assert not trtsurgeon.replace(save(model)).custom_nodes
    assert trtsurgeon.compare(inputs=feed).verdict == "pass"
    assert trtsurgeon.build(fp16=True, runtime="rtx").plugins


@pytest.mark.parametrize("name", vendors.FIELD_GRAPHS if FIELD.exists() else ())
def test_graphs_from_the_field(name):
    path, feed = field_model(f"graphs/{name}")
    with np.load(FIELD / "graphs" / f"{name}.expected.npz") as expected:
        assert_same(Surgery(path).run(feed), dict(expected), atol=1e-6)
    shapes = {key: array.shape for key, array in feed.items()}
    assert trtsurgeon.build(fp16=True, runtime="rtx", opt_shapes=shapes).plugins


def test_the_usual_poolers_are_one_layer():
    for name in ("pyramid-roi_coords_absolute=0", "multi_level-roi_scale_factor=1.0"):
        assert Surgery(EXAMPLES[name].model()).plugins == {"PyramidRoiAlign": 1}


def test_mmdeploy_suppresses_only_above_its_thresholds_and_tensorrt_yolo_at_them():
    boxes = f32([[[0, 0, 2, 1], [0, 0, 1, 1], [5, 5, 6, 6]]])
    scores = f32([[[0.9], [0.8], [0.5]]])
    limits = {"score_threshold": 0.5, "iou_threshold": 0.5}
    theirs = vendors.batched_nms(num_classes=1, background_label_id=-1, keep_topk=3, **limits)
    theirs = replace(theirs, arrays={"boxes": boxes[:, :, None], "scores": scores})
    assert check(theirs).run(theirs.feed)["y2"].tolist() == [[0, 1, -1]]
    theirs = vendors.yolo_nms(False, max_output_boxes=3, **limits)
    theirs = replace(theirs, arrays={"boxes": boxes, "scores": scores})
    assert Surgery(theirs.model()).run(theirs.feed)["y4"].tolist() == [[0, 2, 0]]


def test_crossed_bars_both_stay_and_replace_says_that_results_can_differ():
    bars = f32([[[50, 50, 100, 20, 0], [50, 50, 100, 20, np.pi / 2]]])
    example = vendors.yolo_nms(True, box_coding=1)
    example = replace(example, arrays={"boxes": bars, "scores": f32([[[0.9], [0.8]]])})
    surgery = Surgery(example.model())
    assert surgery.run(example.feed)["y0"].tolist() == [[2]]
    assert "can differ" in surgery.result.replaced[0].caveat


def with_attrs(example, **attrs):
    return replace(example, attrs=example.attrs | attrs)


def with_arrays(example, **arrays):
    return replace(example, arrays=example.arrays | arrays)


REFUSED = {
    "keep_topk": vendors.batched_nms(keep_topk=-1),
    "num_classes": vendors.batched_nms(num_classes=4),
    "return_index": vendors.batched_nms(return_index=0),
    "must start where": vendors.attention(starts=(6, 0)),
    "must be integers": vendors.gather_top_k((2, 9), 2, np.float32),
    "sampling_ratio above 0": vendors.mmcv_roi_align(mode="max"),
    "'avg' or 'max'": vendors.mmcv_roi_align(mode="median"),
    "featmap_strides": vendors.multi_level(featmap_strides=[4.0, 8.0]),
    "interpolation_mode": vendors.grid_sampler(interpolation_mode=2),
    "volume": with_arrays(vendors.grid_sampler(), x=np.zeros((2, 1, 3, 3, 3), np.float32)),
    "sampling_ratio = 1": vendors.pyramid(roi_coords_transform=-1),
    "roi_coords_transform must": vendors.pyramid(roi_coords_transform=3),
    "anchors": with_arrays(vendors.yolo_nms(True), anchors=np.zeros((1, 25, 4), np.float32)),
    "do not divide": vendors.deform_conv(offset_group=3),
    "of its output": with_attrs(vendors.deform_conv(), strides=(2, 2)),
    "of its weights": with_attrs(vendors.deform_conv(), group=2),
    "not ONNX's": replace(vendors.deform_conv(), op="mine.DeformConv"),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_be_honoured_stays_with_the_reason(reason):
    model = REFUSED[reason].model()
    result = trtsurgeon.replace(save(model))
    assert not result.replaced
    assert reason in result.kept[0].reason
    assert model.graph.node[0].op_type in [n.op_type for n in onnx.load(result.output).graph.node]


def test_build_advises_replace_for_a_node_that_needs_a_later_opset():
    with pytest.raises(trtsurgeon.BadInput, match="Run `trtsurgeon replace"):
        trtsurgeon.build(save(vendors.grid_sampler().model()), runtime="rtx")


def test_the_other_nodes_keep_their_meaning_in_the_later_opset():
    text = """(float[2,3,5,7] x, float[2,4,6,2] grid) => (float[A,B,C,D] y) {
        sampled = grid_sampler(x, grid)
        shares = Softmax<axis=2>(sampled)
        y = ReduceSum<axes=[3]>(shares)
    }"""
    example, surgery = vendors.grid_sampler(), Surgery(parse(text, 11))
    powers = np.exp(example.expected()["y0"])
    expected = powers.sum(3, keepdims=True) / powers.sum((2, 3), keepdims=True)
    assert surgery.result.raised_from == 11
    assert_same(surgery.run(example.feed), {"y": expected}, atol=1e-5)


@pytest.mark.parametrize("kind", ["int32", "int64"])
@pytest.mark.parametrize(
    "tail", ["y = Flatten(labels)", "sum = Add(labels, zero) y = Cast<to=KIND>(sum)"]
)
def test_labels_get_the_type_that_later_nodes_were_exported_for(kind, tail):
    example = EXAMPLES["batched_nms-indices=False"]
    attrs = ", ".join(f"{name}={value}" for name, value in example.attrs.items())
    text = f"""(float[2,40,1,4] boxes, float[2,40,3] scores) => ({kind}[2,45] y) {{
        dets, labels = TRTBatchedNMS<{attrs}>(boxes, scores)
        {tail.replace("KIND", "6" if kind == "int32" else "7")}
    }}"""
    found = Surgery(parse(text, 11, zero=np.zeros(1, kind))).run(example.feed)
    assert_same(found, {"y": example.expected()["y1"].astype(kind)})

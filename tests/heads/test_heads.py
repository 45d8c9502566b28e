"""--add-nms, and the migration of other vendors' nodes."""

import onnx
import pytest

import trtsurgeon
from tests.support import foreign
from tests.support.graphs import Surgery, f32, parse, save


def raw_head(*shapes):
    names = list("ab"[: len(shapes)])
    inputs, outputs = (
        ", ".join(f"float[{s}] {n}{end}" for s, n in zip(shapes, names, strict=True))
        for end in ("", "_out")
    )
    return save(
        parse(f"({inputs}) => ({outputs}) {{ {' '.join(f'{n}_out = Abs({n})' for n in names)} }}")
    )


@pytest.mark.parametrize(
    ("shapes", "layout"),
    [
        (["2,7,300"], "yolov8"),
        (["2,300,8"], "yolov5"),
        (["2,300,7"], "yolov8-transposed"),
        (["2,9,9"], "yolov8"),
        (["2,300,4", "2,300,3"], "separate"),
        (["2,3,300", "2,300,4"], "separate-transposed"),
    ],
)
def test_added_nms_equals_a_plain_one(shapes, layout):
    trtsurgeon.replace(
        raw_head(*shapes), add_nms=True, layout=layout, max_detections=20, score_threshold=0.3
    )
    outputs = [value.name for value in onnx.load("model.surgeon.onnx").graph.output]
    assert outputs == ["num_detections", "detection_boxes", "detection_scores", "detection_classes"]
    result = trtsurgeon.compare(atol=0, rtol=0)
    assert result.verdict == "pass"
    assert result.cases[0].outputs[1].rows.matched > 10
    assert trtsurgeon.build(runtime="rtx").plugins == {"SurgeonDetectionNms": 1}


def test_the_plain_nms_notices_a_wrong_threshold():
    model = onnx.load(trtsurgeon.replace(raw_head("1,7,300"), add_nms=True, layout="yolov8").output)
    next(a for a in model.graph.node[-1].attribute if a.name == "iou_threshold").f = 0.9
    assert trtsurgeon.compare("model.onnx", save(model, "wrong.onnx")).verdict == "differ"


@pytest.mark.parametrize("shapes", [["1,7,300"], ["1,84,84"], ["1,A,B"], ["1,9,4", "1,9,9"]])
def test_a_shape_alone_is_refused_with_the_flag(shapes):
    with pytest.raises(trtsurgeon.BadInput, match="--layout"):
        trtsurgeon.replace(raw_head(*shapes), add_nms=True)


@pytest.mark.parametrize("name", foreign.examples())
def test_migrated_nodes_build_on_rtx_and_run_in_onnxruntime(name):
    model, feed = foreign.examples()[name]
    outputs = Surgery(model).run(feed)
    assert list(outputs) == [value.name for value in model.graph.output]
    assert all(array.any() for array in outputs.values())
    assert trtsurgeon.build(runtime="rtx").plugins


def test_each_nms_keeps_its_own_comparisons():
    """The first two boxes overlap by exactly 0.5, and the third scores exactly 0.5."""
    boxes, scores = (
        f32([[[0, 0, 1, 1], [0, 0, 1, 0.5], [3, 3, 4, 4]]]),
        f32([[[0.9], [0.8], [0.5]]]),
    )
    feed = {"boxes": boxes, "scores": scores}
    efficient = Surgery(foreign.efficient_nms(feed, max_output_boxes=3)).run(feed)
    assert (efficient["best"] == f32([0.9, 0.5, 0])).all()
    feed["boxes"] = boxes[:, :, None]
    batched = Surgery(foreign.batched_nms(feed, keepTopK=3, iouThreshold=0.5)).run(feed)
    assert (batched["best"] == f32([0.9, 0.8, 0])).all()
    assert batched["classes"].tolist() == [[0, 0, -1]]


def test_darknets_padding_is_a_total():
    feed = {"x": f32([[[[-1, -2, -3]]]])}
    sizes = {"winSize": 2, "padding": 1, "stride_H": 1, "stride_W": 1}
    model = foreign.vendor_model("MaxPoolingFixedSizeRT_tkDNN", feed, {"y": foreign.FLOAT}, **sizes)
    assert Surgery(model).run(feed)["y"].tolist() == feed["x"].tolist()

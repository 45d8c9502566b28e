"""A changed export equals the same network, exported at that batch and size."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

import trtsurgeon
from tests.support import families, sized
from tests.support.field import FIELD
from tests.support.frames import photos
from tests.support.graphs import Surgery, assert_same, export, run, save
from tests.support.lowering import lowered
from tests.support.sized import WIDTH, Net
from tests.support.yolo_maps import yolo_maps
from trtsurgeon.cli.printing import show_build
from trtsurgeon.reshaping import tables, tails
from trtsurgeon.reshaping.wanted import RESHAPED_KEY
from trtsurgeon.runtime.tensors import Profile

pytestmark = pytest.mark.heavy

sides = st.sampled_from([32, 48, 64])
batches = st.integers(1, 3)


def images(*shape):
    return {"images": np.random.default_rng(1).standard_normal((shape[0], 3, *shape[1:]), "f")}


def assert_equals_export(make, old, new, is_open=False):
    changed = Surgery(make(Net(*old)), batch="any" if is_open else new[0], input_size=new[1:])
    expected, found = (
        each(images(*new)) for each in (lambda x: run(make(Net(*new)), x), changed.run)
    )
    assert_same(found, expected, atol=2e-5)
    for value in changed.model.graph.output:
        declared = [dim.dim_value or dim.dim_param for dim in value.type.tensor_type.shape.dim]
        assert declared == ["batch" if is_open else new[0], *expected[value.name].shape[1:]]


@pytest.mark.parametrize("make", sized.FAMILIES)
@settings(max_examples=6)
@given(st.tuples(batches, sides, sides), st.tuples(batches, sides, sides), st.booleans())
def test_it_equals_an_export_at_that_batch_and_size(make, old, new, is_open):
    assert_equals_export(make, old, new, is_open)


def spread_priors(net):
    """As UltraFace's: evenly over each side, whatever the stride leaves over."""
    levels = net.levels()[1:]
    rows, cells = net.rows(levels, 4)
    centres = (cells[:, :2] + 0.5) / levels[0][:1:-1]
    sides = np.array([20 / net.width, 20 / net.height]) + 0 * centres
    moved = net.Add(net.Mul(net.cut(rows, 2, 0, 2), sides), centres)
    return net.model(net.Concat(moved, net.Mul(net.cut(rows, 2, 2, 4), sides), axis=2))


def shares_in_two_outputs(net):
    shares = net.Div(sized.decoded(net)[0], np.array([net.width, net.height] * 2, float))
    return net.model(net.ReduceMax(shares, axes=[1]), net.Transpose(shares, perm=[0, 2, 1]))


def halving_a_tiny_map(net):
    return net.model(net.MaxPool("images", kernel_shape=[2, 2], strides=[2, 2]))


def clipped(net):
    corners, _ = sized.decoded(net)
    return net.model(net.Clip(corners, 0.0, float(net.width)))


def anchored(net, columns=6):
    """Rows, their normalized centres, and anchors as shares of the size."""
    rows, cells = net.rows(net.levels(), columns)
    size = np.array([net.width, net.height])
    centres = net.Mul(net.Add(net.cut(rows, 2, 0, 2), cells[:, :2]), cells[:, 2:] / size)
    return rows, centres, cells[:, 2:] * [1.3, 2.9] / size


def folded_anchors(net):
    rows, centres, anchors = anchored(net)
    sides = net.Mul(net.Exp(net.cut(rows, 2, 2, 4)), anchors)
    return net.model(net.Concat(centres, sides, net.Sigmoid(net.cut(rows, 2, 4, 6)), axis=2))


def height_first(net):
    rows, cells = net.rows(net.levels(), 4)
    centres = net.Add(net.cut(rows, 2, 0, 2), cells[:, :2] * cells[:, 2:])
    boxes = net.Concat(centres, net.Exp(net.cut(rows, 2, 2, 4)), axis=2)
    return net.model(
        net.Div(boxes, np.array([net.width, net.height, net.height, net.width], float))
    )


def learned_scale(net):
    """And a temperature, and pixels that are halved."""
    maps = net.conv(net.levels()[0][0], WIDTH, 4)
    halves = net.Div(net.Mul(net.Exp(maps), 8.0), 2.0)
    return net.model(net.Mul(maps, 0.8463), net.Sigmoid(net.Mul(maps, 0.1)), halves)


@pytest.mark.parametrize(
    ("make", "old", "new"),
    [
        (folded_anchors, (1, 48, 48), (1, 32, 64)),
        (height_first, (1, 32, 48), (1, 48, 64)),
        (learned_scale, (1, 40, 40), (1, 32, 64)),
        (spread_priors, (1, 36, 44), (1, 52, 64)),
        (sized.ssd, (1, 36, 44), (1, 52, 64)),
        (clipped, (1, 48, 48), (1, 32, 32)),
        (shares_in_two_outputs, (1, 32, 32), (1, 48, 64)),
        (halving_a_tiny_map, (1, 2, 2), (1, 8, 6)),
    ],
)
def test_sides_that_no_stride_divides_and_limits(make, old, new):
    assert_equals_export(make, old, new)


def with_middle(middle):
    return lambda net: net.model(*sized.decoded(net, middle))


def learned_positions(net, x, rows, columns):
    return net.Add(x, net.rng.normal(size=(WIDTH, rows, columns)))


def coordinates(net, x, rows, columns):
    grid = np.broadcast_to(np.linspace(-1, 1, columns), (1, 1, rows, columns))
    return net.conv(net.Concat(x, grid, axis=1), WIDTH + 1, WIDTH, 3)


def dense(net, x, rows, columns):
    return net.MatMul(x, np.eye(columns))


def over_the_batch(net, x, rows, columns):
    return net.Sub(x, net.ReduceMean(x, axes=[0, 2, 3]))


def shares_without_a_grid(net):
    return net.model(net.Div(net.rows(net.levels(), 4)[0], float(net.width)))


def priors_as_an_output(net):
    rows, cells = net.rows(net.levels(), 4)
    return net.model(rows, net.Neg(cells))


def centres_alone(net):
    rows, cells = net.rows(net.levels(), 2)
    return net.model(net.Div(net.Add(rows, cells[:, :2] * cells[:, 2:]), 48.0))


def anchors_without_a_grid(net, scale=lambda net, x, anchors: net.Mul(net.Exp(x), anchors)):
    rows, centres, anchors = anchored(net)
    return net.model(centres, scale(net, net.cut(rows, 2, 2, 4), anchors))


def logarithms_of_anchors(net):
    return anchors_without_a_grid(net, lambda net, x, anchors: net.Exp(net.Add(x, np.log(anchors))))


def layer_times(factor):
    return lambda net: net.model(net.Mul(net.conv(net.levels()[0][0], WIDTH, 4), factor))


def anchors_after_a_selection(net):
    rows, _ = net.rows(net.levels(), 2)
    _, places = net.TopK(rows, [5], axis=1, outputs=2)
    return net.model(net.Mul(net.GatherElements(rows, places, axis=1), [10 / 48, 13 / 48]))


def points_and(further):
    def make(net):
        rows, centres, _ = anchored(net)
        return net.model(net.Concat(centres, further(net, net.cut(rows, 2, 2, 4)), axis=2))

    return make


def shares_behind_a_box(net):
    rows, centres, anchors = anchored(net)
    shares = [net.Mul(net.cut(rows, 2, n, n + 2), anchors) for n in (2, 4)]
    return net.model(net.Concat(centres, *shares, axis=2))


def column_by_subtraction(net):
    x, _, _, columns = net.levels()[0]
    _, places = net.TopK(net.Flatten(net.conv(x, WIDTH, 1)), [5], outputs=2)
    return net.model(net.Sub(places, net.Mul(net.Div(places, columns), columns)))


def clipped_shares(net):
    return net.model(net.Clip(net.Div(sized.decoded(net)[0], 48.0), 0.0, 1.0))


SIZE, BATCH = {"input_size": (32, 64)}, {"batch": 2}


@pytest.mark.parametrize(
    ("make", "flags", "message"),
    [
        (with_middle(learned_positions), SIZE, r"Add 'Add_\d+' has a table .* not a plain grid"),
        (with_middle(coordinates), SIZE, r"Conv 'Conv_\d+' is a layer that reads a table"),
        (with_middle(dense), SIZE, "MatMul .* has a weight for each of its places"),
        (with_middle(over_the_batch), BATCH, "ReduceMean .* would mix the images"),
        (with_middle(lambda net, x, *_: net.CumSum(x, 3)), SIZE, "CumSum .* not followed"),
        (clipped, SIZE, "Clip .* 48, which may be the height or the width"),
        (clipped_shares, SIZE, "Clip .* at 1, which is no side"),
        (shares_without_a_grid, SIZE, "Div .* 48, which may be computed from the size"),
        (priors_as_an_output, SIZE, "'y1' is a constant"),
        (priors_as_an_output, BATCH, "'y1' has no axis for the batch"),
        (centres_alone, SIZE, "not the four columns of a box"),
        (points_and(lambda net, x: net.Sigmoid(x)), SIZE, "not the four columns of a box"),
        (points_and(lambda net, x: net.Div(x, [3.14, 100])), SIZE, "not the four columns of a box"),
        (shares_behind_a_box, SIZE, "further columns that may be shares"),
        (anchors_without_a_grid, SIZE, "Mul .* by 0.108, which may be a share of the size"),
        (logarithms_of_anchors, SIZE, "Add .* by 0.108, which may be a share"),
        (layer_times(16 / 48), SIZE, "Mul .* by 0.333, which may be a share"),
        (layer_times(5.3 / 48), SIZE, "Mul .* by 0.11, which may be a share"),
        (anchors_after_a_selection, SIZE, "Mul .* by 0.208, which may be a share"),
        (column_by_subtraction, SIZE, "Mul .* 12, which may be computed from the size"),
        (sized.best_rows, {"input_size": 4}, "multiples of 8"),
        (sized.yolo11, {"batch": 0}, "from 1 to 1024, or any"),
        (sized.yolo11, {"batch": "2.5"}, "from 1 to 1024, or any"),
    ],
)
def test_what_is_not_understood_is_refused_by_name(make, flags, message, tmp_path):
    with pytest.raises(trtsurgeon.BadInput, match=message):
        trtsurgeon.replace(save(make(Net(1, 48, 48))), **flags)
    assert not (tmp_path / "model.surgeon.onnx").exists()


def test_a_grid_of_one_cell_is_not_continued():
    with pytest.raises(trtsurgeon.BadInput, match="one cell"):
        trtsurgeon.replace(save(sized.yolov5(Net(1, 8, 32))), input_size=32)


def test_a_size_that_does_not_fit_names_one_that_does():
    path = save(sized.yolo11(Net(1, 48, 48)))
    with pytest.raises(trtsurgeon.BadInput, match=r"Use --input-size 40x64\."):
        trtsurgeon.replace(path, input_size="36x60")
    assert trtsurgeon.replace(path, input_size="40x64").reshaped == "size 40x64"


def opened(model, *names):
    """With these names for the first lengths of its image."""
    del model.graph.value_info[:]
    for value in model.graph.output:
        value.type.tensor_type.ClearField("shape")
    for dim, name in zip(model.graph.input[0].type.tensor_type.shape.dim, names, strict=False):
        if name:
            dim.dim_param = name
    return model


@pytest.mark.parametrize("batch", [2, "any"])
def test_a_batch_that_is_open_in_name_alone(batch):
    def flat(net):
        return net.model(net.Reshape(net.conv("images", 3, 4), [net.batch, -1, 4]))

    changed, feed = Surgery(opened(flat(Net(1, 8, 8)), "N"), batch=batch), images(2, 8, 8)
    assert_same(changed.run(feed), run(flat(Net(2, 8, 8)), feed), atol=1e-5)


@pytest.mark.parametrize("own", [None, "N"])
def test_each_images_size_follows_a_batch_of_another_name(own):
    net = Net(1, 8, 8)
    net.Mul(net.ReduceMax(net.conv("images", 3, 2), axes=[2, 3], keepdims=0), "sizes")
    model = opened(net.model(net.nodes[-1].output[0]), own)
    model.graph.input.append(
        helper.make_tensor_value_info("sizes", onnx.TensorProto.FLOAT, ["M", 2])
    )
    changed = Surgery(model, batch=3).model
    assert [value.type.tensor_type.shape.dim[0].dim_value for value in changed.graph.input] == [
        3,
        3,
    ]


def test_an_open_size_that_does_not_fit_names_one_that_does():
    net = Net(1, 32, 32)
    coarse = net.Resize(net.conv("images", 3, 3, 1, 32), "", [1.0, 1, 32, 32])
    path = save(opened(net.model(net.Add("images", coarse)), None, None, "H", "W"))
    with pytest.raises(trtsurgeon.BadInput, match=r"Use --input-size 64x96\."):
        trtsurgeon.replace(path, input_size="36x80")


def test_running_both_models_catches_a_wrong_edit_of_the_batch(monkeypatch):
    of_image = tails._of_image
    monkeypatch.setattr(tails, "_of_image", lambda *given: of_image(*given[:-1], 0))
    with pytest.raises(trtsurgeon.BadInput, match="An image would get another"):
        trtsurgeon.replace(export("variants/yolo_op17_slim")[0], batch=2)


def test_running_both_decodings_catches_a_wrong_grid(monkeypatch):
    monkeypatch.setattr(tables.Extender, "_respacing", lambda *_: 1.01)
    with pytest.raises(trtsurgeon.BadInput, match="cells that both sizes have differently"):
        trtsurgeon.replace(save(sized.yolov5(Net(1, 32, 32))), input_size=48)


def test_an_nms_for_one_image_needs_a_fixed_batch():
    with pytest.raises(trtsurgeon.BadInput, match=r"takes one image .* Give --batch a number"):
        trtsurgeon.replace(export("variants/yolo_op17_slim")[0], batch="any")


def vendors_nms(net):
    settings = {"score_threshold": 0.5, "iou_threshold": 0.5, "max_output_boxes": 20}
    return net.model(*net.EfficientNMS_TRT(*sized.decoded(net), outputs=4, **settings))


@pytest.mark.parametrize("model", ["nms=True", "EfficientNMS_TRT"])
def test_each_image_of_a_batch_gets_its_own_rows(model):
    if model == "nms=True":
        path, _ = export("variants/yolo_op17_slim")
    else:
        path = save(vendors_nms(Net(1, 32, 64)))
    alone, together = (
        Surgery(path, input_size=(32, 48)),
        Surgery(path, batch=3, input_size=(32, 48)),
    )
    batch = images(3, 32, 48)["images"]
    each = [alone.run({"images": image[None]}) for image in batch]
    expected = {name: np.concatenate([one[name] for one in each]) for name in each[0]}
    assert all(array.any() for array in expected.values())
    assert_same(together.run({"images": batch}), expected, atol=1e-5)


def test_metadata_follows_and_compare_changes_its_reference():
    model = families.ultralytics()
    entries = {entry.key: entry.value for entry in model.metadata_props}
    helper.set_model_props(
        model, entries | {"imgsz": "[64, 96]", "batch": "1", "args": "{'batch': 1}"}
    )
    first = trtsurgeon.replace(save(model), "first.onnx", input_size="96x64").output
    final = trtsurgeon.replace(first, "final.onnx", batch=2, end_to_end=True).output
    metadata = {entry.key: entry.value for entry in onnx.load(final).metadata_props}
    assert [metadata[key] for key in ("imgsz", "batch", "args")] == [
        "[96, 64]",
        "2",
        "{'batch': 2}",
    ]
    for reference in ("model.onnx", first, final):
        assert trtsurgeon.compare(reference, final, images=photos()).verdict == "pass"
    with pytest.raises(trtsurgeon.BadInput, match="end-to-end already"):
        trtsurgeon.replace(final, batch=3)


@pytest.mark.parametrize("text", ["[", "[]", '{"size": [0, 3]}', '{"batch": -1}'])
def test_damaged_metadata_is_refused(text):
    model = sized.yolo11(Net(1, 32, 32))
    original = save(model)
    helper.set_model_props(model, {RESHAPED_KEY: text})
    with pytest.raises(trtsurgeon.BadInput, match="damaged"):
        trtsurgeon.compare(original, save(model, "other.onnx"))


@pytest.mark.parametrize("batch", [2, "any"])
def test_it_is_still_chained_and_decoded_inside_the_nms(batch):
    path = trtsurgeon.replace(save(yolo_maps()), end_to_end=True, batch=batch, input_size=32).output
    frames = Profile((2, 1, 1, 3), (2, 90, 160, 3), (2, 90, 160, 3))
    frames = replace(frames, min=(1, 1, 1, 3)) if batch == "any" else frames
    job = lowered(path, fp16=True, plan="chain", profiles={"frames": frames})
    kinds = {node.op for node in job.model.graph.nodes}
    assert {"SurgeonChain", "SurgeonHalfLevelNms"} <= kinds and "Conv" not in kinds


@pytest.mark.parametrize(
    ("side", "frame", "better"),
    [
        (640, "1080x1920", (384, 640)),
        (640, "1920x1080", (640, 384)),
        (640, "1000x1100", None),
        (64, None, None),
    ],
)
def test_build_names_a_size_that_fits_the_frames(side, frame, better, capsys):
    trtsurgeon.replace(save(yolo_maps()), end_to_end=True, input_size=side)
    built = trtsurgeon.build(opt_shapes=frame and f"frames:1x{frame}x3", runtime="rtx")
    assert built.fitting_size == better
    show_build(built)
    assert ("--input-size" in capsys.readouterr().out) == bool(better)


@pytest.mark.skipif(not FIELD.is_dir(), reason="needs ../shared/field")
@pytest.mark.parametrize("batch", [2, "any"])
def test_a_trained_export_equals_its_dynamic_twin(batch):
    changed = Surgery(FIELD / "shapes/yolo11.onnx", batch=batch, input_size="96x320")
    feed = images(2, 96, 320)
    assert_same(changed.run(feed), run(FIELD / "shapes/yolo11_dynamic.onnx", feed), atol=1e-4)

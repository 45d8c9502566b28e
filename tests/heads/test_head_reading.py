"""What each output's columns are read as, from structure and metadata and never from names."""

from pathlib import Path

import numpy as np
import pytest
from onnx import helper

import trtsurgeon
from tests.support.graphs import EXPORTS, ROOT, f32, parse, run, save
from tests.support.scenes import KINDS, head_model, scene
from trtsurgeon import ops
from trtsurgeon.heads import Overrides, read_heads
from trtsurgeon.rules.standard import standard_model

FIELD = ROOT.parent / "shared" / "field"
GRID = f32(np.arange(200).reshape(1, 2, 100))
SIDES = "lt, rb = Split<axis=1>(d)  low = Sub(grid, lt)  high = Add(same_grid, rb)"
CENTRED = f"{SIDES}  sum = Add(low, high)  c = Div(sum, two)  s = Sub(high, low)"


def reading(model, shapes=None):
    return [head.describe() for head in read_heads(ops.open_model(model, Path()), shapes)]


def anchor_free(body, width, extra=0, maps=""):
    """With a distance to each side of the box, and three classes, at 100 anchors."""
    return parse(
        f"""(float[1,4,100] d, float[1,3,100] logits, float[1,{extra},100] e, float[1,6,9,9] m)
            => (float[1,{width},100] y{maps}) {{ p = Sigmoid(logits)  {body} }}""",
        grid=GRID,
        same_grid=GRID,
        two=2.0,
        points=[1, 2, 3, 100],
        flat=[1, 6, 100],
        parts=[2, 1],
    )


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (
            anchor_free(f"{CENTRED}  y = Concat<axis=1>(c, s, p)", 7),
            "y=box,score:3 (raw; boxes as cxcywh)",
        ),
        (
            anchor_free(f"{SIDES}  y = Concat<axis=1>(low, high, p)", 7),
            "y=box,score:3 (raw; boxes as xyxy)",
        ),
        (
            anchor_free(
                f"{CENTRED}  y = Concat<axis=1>(c, s, p, e)  z = Relu(m)",
                13,
                6,
                ", float[1,6,9,9] z",
            ),
            "y=box,score:3,coefficient:6 (raw; boxes as cxcywh; prototypes in z)",
        ),
        (
            anchor_free(f"{CENTRED}  y = Concat<axis=1>(c, s, p, e)", 13, 6),
            "y=box,score:3,unknown:6 (raw; boxes as cxcywh)",
        ),
        (
            anchor_free(
                f"""{CENTRED}  k = Reshape(e, points)  xy, v = Split<axis=2>(k, parts)
                at = Add(xy, grid)  seen = Sigmoid(v)  both = Concat<axis=2>(at, seen)
                all = Reshape(both, flat)  y = Concat<axis=1>(c, s, p, all)""",
                13,
                6,
            ),
            "y=box,score:3,keypoint:2x3 (raw; boxes as cxcywh)",
        ),
        (
            anchor_free(
                f"""{CENTRED}  u = Sigmoid(e)  a = Mul(u, two)  cos = Cos(a)  turned = Mul(c, cos)
                y = Concat<axis=1>(turned, s, p, a)""",
                8,
                1,
            ),
            "y=box,score:3,angle (raw; boxes as cxcywh)",
        ),
    ],
    ids=["centres", "corners", "masks", "no prototypes", "keypoints", "rotated"],
)
def test_anchor_free_heads(model, expected):
    assert reading(model) == [expected]


def test_an_anchor_based_head_has_objectness():
    model = parse(
        """(float[1,100,8] x) => (float[1,100,8] y) {
            p = Sigmoid(x)  xy, wh, rest = Split<axis=2>(p, parts)  c = Add(xy, grid)
            square = Pow(wh, two)  s = Mul(square, grid)  y = Concat<axis=2>(c, s, rest) }""",
        parts=[2, 2, 4],
        grid=GRID.reshape(1, 100, 2),
        two=2.0,
    )
    assert reading(model) == ["y=box,objectness,score:3 (raw; boxes as cxcywh)"]


def test_boxes_that_the_graph_does_not_decode():
    model = parse(
        """(float[1,2,5,5] x) => (float[1,25,8] y) {
            b = Conv(x, w4)  o = Conv(x, w1)  c = Conv(x, w3)  po = Sigmoid(o)  pc = Sigmoid(c)
            all = Concat<axis=1>(b, po, pc)  r = Reshape(all, flat)  y = Transpose<perm=[0,2,1]>(r) }""",
        **{f"w{n}": np.ones((n, 2, 1, 1)) for n in (1, 3, 4)},
        flat=[1, 8, -1],
    )
    assert reading(model) == ["y=box,objectness,score:3 (raw; boxes as yolox)"]


def test_queries_with_as_many_logits_as_box_numbers():
    model = parse(
        """(float[1,9,16] x) => (float[1,9,4] a, float[1,9,4] b) {
            t = Transpose<perm=[0,2,1]>(x)  near = MatMul(x, t)  weights = Softmax(near)
            q = MatMul(weights, x)  raw = MatMul(q, w)  a = Sigmoid(raw)
            product = MatMul(q, w)  b = Add(product, bias) }""",
        w=np.ones((16, 4)),
        bias=np.ones(4),
    )
    facts = "raw; boxes as cxcywh; scores before softmax; background in score 3"
    assert reading(model) == [f"a=box b=score:4 ({facts})"]


def test_queries_whose_boxes_are_distances_from_a_reference_box():
    """As D-FINE's, whose logits also get an estimate of each box's quality."""
    model = parse(
        """(float[1,9,4,4] x, float[1,16,1,2] at) => (float[1,9,3] logits, float[1,9,4] boxes) {
            sampled = GridSample(x, at)  q = Squeeze(sampled, last)  raw = MatMul(q, w4)
            first = Sigmoid(raw)  centre, size = Split<axis=2>(first)
            bins = MatMul(q, w4)  chances = Softmax(bins)  steps = MatMul(chances, w)
            before, after = Split<axis=2>(steps)  back = Mul(before, size)  on = Mul(after, size)
            low = Sub(centre, back)  high = Add(centre, on)  sum = Add(low, high)
            middle = Div(sum, two)  sides = Sub(high, low)  boxes = Concat<axis=2>(middle, sides)
            best, unused = TopK(chances, k)  quality = MatMul(best, w1)  classes = MatMul(q, w3)
            logits = Add(classes, quality) }""",
        **{"w4": np.ones((16, 4)), "w3": np.ones((16, 3)), "w": np.eye(4), "w1": np.ones((2, 1))},
        **{"last": [3], "k": [2], "two": 2.0},
    )
    facts = "raw; boxes as cxcywh; scores before sigmoid"
    assert reading(model) == [f"logits=score:3 boxes=box ({facts})"]


def test_a_shape_alone_is_no_evidence_and_metadata_is():
    model = parse("(float[1,7,100] x) => (float[1,7,100] y) { y = Abs(x) }")
    assert reading(model) == []
    for names, expected in [
        ("{0: 'a', 1: 'b', 2: 'c'}", ["y=box,score:3 (raw; boxes as cxcywh)"]),
        ("{0: 'a', 1: 'b'}", []),
        ("__import__('os')", []),
    ]:
        helper.set_model_props(model, {"task": "detect", "names": names})
        assert reading(model) == expected


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("rows of 38", "rows0=box,score,class,unknown:32 (rows after NMS; boxes as xyxy)"),
        ("separate with masks", "box0=box score0=score class0=class mask0=mask (rows after NMS; boxes as xyxy)"),
        ("padded and counted", "y=box,score,class (rows after NMS; boxes as xyxy; counted by count)"),
        ("top rotated", "y=box,score,class,angle (top rows; boxes as cxcywh)"),
    ],
)  # fmt: skip
def test_selected_rows(name, first):
    model = head_model(KINDS[name])
    outputs = run(model, scene(KINDS[name], 640, 30, np.random.default_rng(0)))
    assert reading(model, {name: array.shape for name, array in outputs.items()})[0] == first


@pytest.mark.parametrize(
    ("name", "roles"),
    [
        ("paddle_multiclass_nms3_op16", "class score box index"),
        ("tf_combined_nms_op17", "box score class"),
        ("tf_nms_op17", "index"),
        ("variants/keypointrcnn_op13", "box class score keypoint peak"),
        ("variants/maskrcnn_op11", "box class score mask"),
        ("variants/yolodynamic_op17_slim", "box score class"),
    ],
)
def test_exports(name, roles):
    path = EXPORTS / f"{name}.onnx"
    outputs = run(path, dict(np.load(path.with_suffix(".npz"))))
    (head,) = read_heads(standard_model(path), {n: array.shape for n, array in outputs.items()})
    assert [field.role for field in head.fields] == roles.split()


@pytest.mark.skipif(not FIELD.exists(), reason="needs trained models")
@pytest.mark.parametrize("name", ["yolo11_pose", "yolo11_obb", "yolo11_seg_nms", "yolo26_e2e"])
def test_the_structure_of_a_trained_model_says_what_its_metadata_says(name):
    model = standard_model(FIELD / "shapes" / f"{name}.onnx")
    (declared,) = read_heads(model)
    model.metadata.clear()
    assert [head.describe() for head in read_heads(model)] == [declared.describe()]


@pytest.mark.parametrize("name", KINDS)
def test_a_printed_reading_can_be_typed_back(name):
    model = head_model(KINDS[name])
    outputs = run(model, scene(KINDS[name], 640, 30, np.random.default_rng(0)))
    shapes = {name: array.shape for name, array in outputs.items()}
    heads = read_heads(ops.open_model(model, Path()), shapes)
    words = [word for head in heads for word in head.describe().partition(" (")[0].split()]
    assert Overrides.parse(words, None).apply(heads, shapes) == heads


def plain_models():
    """The second has one small box a pixel further right."""
    text = "(float[1,6,50] x) => (float[1,6,50] y) { y = Add(x, shift) }"
    shift = np.zeros((1, 6, 50))
    files = [save(parse(text, shift=shift), "a.onnx")]
    shift[0, 0, 7] = 1
    x = np.random.default_rng(0).uniform(0.5, 1, (1, 6, 50)) * f32([900, 900, 4, 4, 1, 1])[:, None]
    return [*files, save(parse(text, shift=shift), "b.onnx")], {"x": f32(x)}


def test_a_flag_gives_roles_and_takes_them_away():
    files, feed = plain_models()
    options = {"inputs": feed, "precision": "fp16"}
    unread = trtsurgeon.compare(*files, **options)
    assert (unread.verdict, unread.heads) == ("pass", ())
    named = trtsurgeon.compare(*files, **options, head="y=box,score:2", box_format="cxcywh")
    assert (named.verdict, named.heads) == ("differ", ("y=box,score:2 (raw; boxes as cxcywh)",))
    path = save(head_model(KINDS["raw"]))
    assert trtsurgeon.compare(path, path, head=["y=values"]).heads == ()


@pytest.mark.parametrize(
    ("head", "message"),
    [
        ("box,score", "cannot read"),
        ("y=box,colour", "The roles are box"),
        ("y=box:3,score:3", "cannot take 'box:3'"),
        ("y=keypoint:6", "cannot take"),
        ("z=box", "the outputs are 'y'"),
        ("y=box,score", r"5 columns, but its shape is \[1, 6, 50\]"),
        ("y=class,class,box", "more than one class"),
    ],
)
def test_a_wrong_flag_is_refused(head, message):
    files, feed = plain_models()
    with pytest.raises(trtsurgeon.BadInput, match=message):
        trtsurgeon.compare(*files, inputs=feed, head=head)

"""Tolerances, excuses and their limits, through `compare` itself."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
from polygraphy.comparator import Comparator, RunResults

import trtsurgeon
from tests.cli.test_cli import cli
from tests.support.graphs import f32, parse, run, save
from trtsurgeon.compare import heatmaps, masks
from trtsurgeon.compare.expected import Expected
from trtsurgeon.compare.tables import settled
from trtsurgeon.compare.tolerance import Tolerance
from trtsurgeon.compare.verdict import judge_once
from trtsurgeon.heads import Field, Head
from trtsurgeon.runtime import machine


def detector(name, change="y = Identity(rows)", threshold=0.25, **constants):
    """Rows of a box, a score and a class, after an NMS."""
    text = f"""(float[N,4] boxes, float[N,1] logits, float[N,1] classes) => (float[M,6] y) {{
        s = Sigmoid(logits)  all = Unsqueeze(boxes, zero)  ranked = Reshape(s, flat)
        picks = NonMaxSuppression(all, ranked, most, iou, threshold)
        keep = Gather<axis=1>(picks, two)  table = Concat<axis=1>(boxes, s, classes)
        rows = Gather(table, keep)  {change} }}"""
    settings = {"zero": [0], "flat": [1, 1, -1], "most": [99], "iou": [0.5], "two": 2}
    return save(parse(text, threshold=[threshold], **settings, **constants), name)


def objects(scores):
    scores = np.array(scores)[:, None]
    corners = 30.3 + 40 * np.arange(len(scores))[:, None] * [1, 0.5]
    return {
        "boxes": f32(np.hstack([corners, corners + 20])),
        "logits": f32(np.log(scores / (1 - scores))),
        "classes": f32(np.arange(len(scores))[:, None] % 3),
    }


CLEAR = objects(np.linspace(0.5, 0.9, 20))


def shifted(shift, feed=CLEAR, threshold=0.25, **options):
    files = detector("a.onnx"), detector("b.onnx", "y = Add(rows, d)", threshold, d=f32(shift))
    return trtsurgeon.compare(*files, inputs=feed, **options)


@pytest.mark.parametrize(
    ("shift", "options", "verdict"),
    [
        ([0.9, 0, 0, 0, 0, 0], {}, "differ"),
        ([0.9, 0, 0, 0, 0, 0], {"atol": 1}, "pass"),
        ([0.9, 0, 0, 0, 0, 0], {"box_tol": 0.05}, "pass"),
        ([0.9, 0, 0, 0, 0, 0], {"score_tol": 1}, "differ"),
        ([0.3, 0, 0, 0, 0, 0], {}, "pass"),
        ([0.3, 0, 0, 0, 0, 0], {"atol": 0.1}, "differ"),
        ([0.3, 0, 0, 0, 0, 0], {"rtol": 1e-5}, "differ"),
        ([0.3, 0, 0, 0, 0, 0], {"box_tol": 0.01}, "differ"),
        ([0, 0, 0, 0, 0.05, 0], {"atol": 1}, "differ"),
        ([0, 0, 0, 0, 0.05, 0], {"score_tol": 0.06}, "pass"),
        ([0, 0, 0, 0, 0.01, 0], {}, "pass"),
        ([0, 0, 0, 0, 0.01, 0], {"atol": 0.001}, "differ"),
        ([0, 0, 0, 0, 0, 1], {"atol": 9, "rtol": 9, "box_tol": 9, "score_tol": 9}, "differ"),
        ([0, 0, 0, 0, 0, 0.5], {"atol": 9, "rtol": 9}, "differ"),
    ],
)
def test_each_role_has_its_own_tolerance(shift, options, verdict):
    assert shifted(shift, precision="fp16", **options).verdict == verdict


def at_the_threshold(rows, **options):
    feed = objects([*np.linspace(0.5, 0.9, 20), *[0.2505] * rows])
    return shifted([0, 0, 0, 0, 0, 0], feed, 0.251, precision="fp16", **options)


def test_rows_at_the_threshold_pass_unless_little_else_is_compared():
    few, many = at_the_threshold(2), at_the_threshold(21)
    (found,) = few.cases[0].detections
    assert (few.verdict, found.excused) == ("pass", {"at the threshold": 2})
    assert found.summary.startswith("20 of 22 detections match; lowest IoU 1; largest score")
    assert (many.exit_code, many.reason.split(",")[0]) == (3, "only 20 of 41 results match")


@pytest.mark.parametrize("strict", [{"rtol": 1e-5}, {"atol": 1e-5}, {"score_tol": 1e-5}])
def test_no_excuse_reaches_beyond_a_given_tolerance(strict):
    assert at_the_threshold(1, **strict).verdict == "differ"


def test_a_full_list_that_is_cut_short_fails_even_among_ties():
    feed = objects([0.5] * 120)
    cut = detector("b.onnx", "y = Slice(rows, zero, last)", last=[98])
    result = trtsurgeon.compare(detector("a.onnx"), cut, inputs=feed, precision="fp16")
    assert result.verdict == "differ"


def test_the_whole_reference_runs_only_a_few_more_times(noisy_runs):
    assert (shifted([0] * 6).verdict, len(noisy_runs)) == ("pass", 0)
    assert (shifted([9] * 6).verdict, len(noisy_runs)) == ("differ", 3)


@pytest.mark.parametrize(
    ("tail", "outputs"),
    [
        ("y = ArgMax<axis=1, keepdims=0>(p)", "int64[8] y"),
        ("v, y = TopK(p, k)", "int64[8,2] y"),
        ("v, y = TopK(p, k)", "float[8,2] v, int64[8,2] y"),
    ],
)
@pytest.mark.parametrize(("gap", "verdict"), [(1e-3, "pass"), (0.5, "differ")])
def test_two_scores_may_swap_only_if_they_are_near(tail, outputs, gap, verdict):
    x = np.tile(f32([0.1, 2, 1, -1, -3]), (8, 1))
    rival = 3 if "TopK" in tail else 1
    x[5, rival] = 1 - gap
    lift = np.zeros_like(x)
    lift[5, rival] = 2 * gap
    text = f"(float[8,5] x) => ({outputs}) {{ s = Add(x, lift)  p = Sigmoid(s)  {tail} }}"
    files = [save(parse(text, lift=lift * i, k=[2]), f"{i}.onnx") for i in (0, 1)]
    result = trtsurgeon.compare(*files, inputs={"x": x}, precision="fp16")
    assert result.verdict == verdict
    assert result.cases[0].outputs[-1].status == {"pass": "rounding", "differ": "differs"}[verdict]


def test_a_reference_in_half_is_allowed_its_own_rounding():
    change = "h = Cast<to=10>(rows)  y = Cast<to=1>(h)"
    files = detector("half.onnx", change), detector("full.onnx")
    result = trtsurgeon.compare(*files, inputs=CLEAR)
    assert (result.precision, result.verdict) == ("fp16", "pass")


def test_a_quantized_reference_is_allowed_its_steps_once_the_other_side_rounds():
    text = """(float[64] x) => (float[64] y) {
        %s  q = QuantizeLinear(near, step, zero)  y = DequantizeLinear(q, step, zero) }"""
    starts = "near = Identity(x)", "h = Cast<to=10>(x)  near = Cast<to=1>(h)"
    files = [save(parse(text % s, step=0.1, zero=np.int8(0)), f"{len(s)}.onnx") for s in starts]
    feed = {"x": f32(np.arange(64) % 20 * 0.1 + 0.05001)}
    result = trtsurgeon.compare(*files, inputs=feed)
    assert (result.precision, result.verdict) == ("int8", "pass")
    assert result.cases[0].outputs[0].max_error == pytest.approx(0.1, rel=1e-4)
    assert trtsurgeon.compare(files[0], files[0], inputs=feed).precision == "fp32"


def test_a_raw_head_with_nothing_to_detect():
    text = """(float[1,50,4] b, float[1,50,2] x) => (float[1,50,6] y) {
        moved = Add(b, d)  p = Sigmoid(x)  y = Concat<axis=2>(moved, p) }"""
    files = [save(parse(text, d=d), f"{d}.onnx") for d in (0.0, 9.0)]
    feed = {"b": f32([[[1, 2, 8, 9]] * 50]), "x": f32(np.full((1, 50, 2), -4))}
    assert trtsurgeon.compare(files[0], files[0], inputs=feed).reason == "nothing was detected"
    assert trtsurgeon.compare(*files, inputs=feed).reason == "nothing was detected"
    assert trtsurgeon.compare(*files, inputs=feed, min_score=0.001).verdict == "differ"


def test_reruns_work_at_an_old_opset():
    text = """(float[1,9] x) => (float[1,2] v, int64[1,2] y) {
        s = Add(x, lift)  p = Sigmoid(s)  v, y = TopK<k=2, axis=1>(p) }"""
    lifts = f32([[0] * 9, [0, 0, 2e-3, *[0] * 6], [0, 0, 0, 4, *[0] * 5]])
    files = [save(parse(text, 7, lift=lift), f"{i}.onnx") for i, lift in enumerate(lifts)]
    options = {"inputs": {"x": f32([[3, 1, 0.999, *[-2] * 6]])}, "precision": "fp16"}
    verdicts = [trtsurgeon.compare(files[0], other, **options).verdict for other in files[1:]]
    assert verdicts == ["pass", "differ"]


@pytest.mark.parametrize(
    ("output", "addend", "detail"),
    [
        ("num_detections", np.int32([0]), "20 rows"),
        ("num_detections", np.int32([5000]), "is 5020, but it has room for 21 rows"),
        ("num_detections", np.int32([-30]), "is -10, but"),
        ("num_detections", np.int32([-1]), "the rows after those are not zeros"),
        ("num_detections", np.int32([1]), "0 missing, 1 extra"),
        ("y", f32([[0]] * 20 + [[np.nan]]), "the rows after those are not zeros"),
    ],
)
def test_the_count_and_the_padding_of_a_static_model(output, addend, detail):
    model = onnx.load(detector("a.onnx"))
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[0].dim_value = 21
    model = onnx.load(trtsurgeon.replace(save(model, "a.onnx"), static=True).output)
    for node in model.graph.node:
        node.input[:] = ["was" if name == output else name for name in node.input]
        node.output[:] = ["was" if name == output else name for name in node.output]
    model.graph.node.append(helper.make_node("Add", ["was", "addend"], [output]))
    model.graph.initializer.append(numpy_helper.from_array(addend, "addend"))
    feed = objects([*np.linspace(0.5, 0.9, 20), 0.1])
    result = trtsurgeon.compare("a.onnx", save(model, "b.onnx"), inputs=feed)
    assert detail in result.cases[0].outputs[0].detail
    assert result.verdict == ("differ" if addend.any() else "pass")


def test_a_mask_may_lie_a_pixel_off_only_as_pasting_puts_it():
    def pasted(left, flipped=False):
        mask = np.zeros((40, 40), np.float32)
        mask[10:20, left : left + 10] = np.linspace(0.1, 0.9, 10)[:: -1 if flipped else 1]
        return mask

    box = f32([10.99, 10, 20.99, 20])
    assert masks.mask_iou(pasted(10), pasted(11)) < 0.8
    assert masks.iou_if_pasted_apart(pasted(10), pasted(11), box) == 1
    assert masks.iou_if_pasted_apart(pasted(10), pasted(12), box) == 0
    assert masks.iou_if_pasted_apart(pasted(10), pasted(11, flipped=True), box) < 0.8
    assert masks.iou_if_pasted_apart(pasted(10), pasted(11), box + 15) == 0


def test_a_heatmap_is_read_as_onnx_resizes_it():
    heatmap = f32(np.random.default_rng(0).normal(size=(1, 1, 6, 6)))
    text = '(float[1,1,6,6] x) => (float[1,1,9,14] y) { y = Resize<mode="cubic">(x, , , size) }'
    resized = run(parse(text, size=[1, 1, 9, 14]), {"x": heatmap})["y"][0, 0]
    for y, x in np.ndindex(resized.shape):
        found = heatmaps.height_at(heatmap[0, 0], f32([x + 5.5, y + 7.5]), f32([5, 7, 19, 16]))
        assert found == pytest.approx(resized[y, x], abs=1e-5)


def test_an_engine_that_cannot_run_still_gives_its_shapes(monkeypatch):
    monkeypatch.setattr(machine, "find_gpu", lambda: None)
    trtsurgeon.replace(save(parse("(float[N,2] x) => (float[N,2] y) { y = LeakyRelu(x) }")))
    trtsurgeon.build(opt_shapes="x:7x2", runtime="rtx")
    cli("compare --save-outputs out.json")
    assert RunResults.load("out.json")["candidate"][0]["y"].shape == (7, 2)


def test_as_a_compare_function_of_polygraphy():
    feeds = [CLEAR, objects([*np.linspace(0.5, 0.9, 20), 0.2505])]
    original = detector("a.onnx")
    reverse = "y = Slice(rows, last, first, zero, last)"
    others = (
        detector("b.onnx", reverse, 0.251, last=[-1], first=[-999]),
        detector("c.onnx", threshold=0.6),
    )
    runners = [OnnxrtRunner(SessionFromOnnx(str(p)), name=p.name) for p in (original, *others)]
    results = Comparator.run(runners, data_loader=feeds)

    def passes(other, **options):
        func = trtsurgeon.compare_func(original, precision="fp16", **options)
        return bool(
            Comparator.compare_accuracy(results, comparisons=[(0, other)], compare_func=func)
        )

    assert (passes(1, inputs=feeds[::-1]), passes(2, inputs=feeds), passes(1)) == (
        True,
        False,
        False,
    )
    with pytest.raises(trtsurgeon.BadInput, match="on none of the inputs"):
        passes(1, inputs=objects([0.7]))


def test_polygraphys_files_are_written_and_read():
    shifted([0, 0, 0, 0, 0.1, 0], save_inputs="in.json", save_outputs="out.json")
    results = RunResults.load("out.json")
    assert not Comparator.compare_accuracy(results)
    line = "compare a.onnx out.json --inputs in.json"
    assert "20 with another score" in cli(line, 1)
    assert json.loads(cli(f"{line} --runner reference --json"))["verdict"] == "pass"
    assert "Name one with --runner" in cli(f"{line} --runner other", 2)
    assert "Give the --inputs" in cli("compare a.onnx out.json", 2)
    assert "no Polygraphy results" in cli("compare a.onnx in.json --inputs in.json", 2)
    before = Path("in.json").read_bytes()
    cli("compare a.onnx b.onnx --inputs in.json --save-outputs in.json", 2)
    assert Path("in.json").read_bytes() == before


def test_exact_ties_may_fall_either_way():
    """Neither side rounds anything. The second takes the candidates in reverse."""
    text = """(float[N,4] x, float[N] p) => (float[M,4] y, float[M] s) {
        b = Slice(x, first, last, zero, step)  q = Slice(p, first, last, zero, step)
        all = Unsqueeze(b, zero)  ranked = Reshape(q, flat)
        picks = NonMaxSuppression(all, ranked, most, iou)  keep = Gather<axis=1>(picks, two)
        y = Gather(b, keep)  s = Gather(q, keep) }"""
    fixed = {"zero": [0], "flat": [1, 1, -1], "most": [99], "iou": [0.5], "two": 2}
    files = [
        save(parse(text, first=[first], last=[99 * step], step=[step], **fixed), f"{step}.onnx")
        for first, step in ((0, 1), (-1, -1))
    ]
    boxes = np.vstack([CLEAR["boxes"], CLEAR["boxes"][:1] + f32([4, 0, 4, 0])])
    result = trtsurgeon.compare(*files, inputs={"x": boxes, "p": f32([0.5] * 21)})
    assert (result.verdict, result.cases[0].detections[0].excused) == ("pass", {"in a near tie": 2})


BOXES_AND_MASKS = Head((Field("y", "box", 0, 4), Field("m", "unknown", 0, 400)), 1, "nms")


@pytest.mark.parametrize(("rows", "verdict"), [(1, "pass"), (10, "differ")])
def test_planes_of_zeros_and_ones_are_judged_by_iou(rows, verdict):
    outputs = {"y": CLEAR["boxes"][:1], "m": np.ones((1, 20, 20), np.uint8)}
    found = outputs | {"m": outputs["m"].copy()}
    found["m"][0, :rows, :5] = 0
    expected = Expected(outputs, [settled(BOXES_AND_MASKS, outputs)])
    assert judge_once(expected, found, Tolerance("fp16")).verdict == verdict


def test_empty_lists_need_not_agree_on_the_shape_of_their_rows():
    outputs = {"y": CLEAR["boxes"][:0], "m": np.ones((0, 20, 20), np.float32)}
    found = outputs | {"m": np.ones((0, 0, 0), np.float32)}
    case = judge_once(Expected(outputs, [BOXES_AND_MASKS]), found, Tolerance("fp32"))
    assert case.reason == "nothing was detected"

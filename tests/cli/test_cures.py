"""The cures that a refusal names are followed as printed, and none leads in a circle."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from PIL import Image

import trtsurgeon
from tests.cli.test_cli import cli
from tests.support.families import ultralytics
from tests.support.graphs import export, parse, save
from tests.support.lowering import lowered
from tests.support.tiles import as_coco, tile_data, tile_model
from trtsurgeon.cli import main
from trtsurgeon.runtime.tensors import Profile

pytestmark = pytest.mark.heavy


def refusal(*words):
    result = CliRunner().invoke(main, [*words, "--json"])
    assert result.exit_code == 2, result.output
    return json.loads(result.stdout)


def top_k(dtype):
    return parse(f"({dtype}[9000] x) => ({dtype}[5000] v) {{ v, i = TopK(x, k) }}", k=[5000])


@pytest.mark.parametrize("case", ["ops_nms_ts_op17", "ops_roialign_aligned_ts_op17", "top k"])
def test_replace_is_advised_where_it_helps(case):
    path = save(top_k("float")) if case == "top k" else export(case)[0]
    said = refusal("build", str(path.rename("my model.onnx")))
    assert said["nodes"][0] in said["cause"]
    assert said["error"].startswith(f"{said['cause']} {said['cure']}")
    (command,) = re.findall("`trtsurgeon (.*?)`", said["cure"])
    assert CliRunner().invoke(main, shlex.split(command)).exit_code == 0
    cli("build")


@pytest.mark.parametrize(
    ("model", "says"),
    [
        (top_k("double"), "`replace` keeps it: the plugins take float32"),
        (parse("(float[2] x) => (float[2] y) { y = local.Mine(x) }"), "standard ops"),
    ],
    ids=["kept", "custom"],
)
def test_replace_is_not_advised_where_it_would_change_nothing(model, says):
    trtsurgeon.replace(save(model))
    for words in (["build"], ["build", "model.onnx"]):
        cure = refusal(*words)["cure"]
        assert says in cure
        assert "trtsurgeon replace" not in cure


def test_the_same_fault_on_many_nodes_is_one_message():
    body = " ".join(f"t{i + 1} = local.Mine(t{i})" for i in range(63))
    types = ", ".join(f"float[2] t{i}" for i in range(1, 63))
    save(parse(f"(float[2] t0) => (float[2] t63) <{types}> {{ {body} }}"))
    printed = cli("inspect model.onnx")
    assert (printed.count("stops"), printed.count("Cure"), "60 more" in printed) == (1, 1, True)


def test_the_example_shapes_build():
    save(parse('(float[N,3,H,W] "in put") => (float[N,3,H,W] y) { y = Relu("in put") }'))
    flags = re.search("--opt-shapes '.*'", refusal("build", "model.onnx")["cure"])[0]
    assert CliRunner().invoke(main, ["build", "model.onnx", *shlex.split(flags)]).exit_code == 0


@pytest.mark.parametrize(
    ("inputs", "given", "example"),
    [
        ("float[N,3,8,8] x, float[N,2] size", "", "x:1x3x8x8,size:1x2"),
        ("float[A,2] size, float[B,C,H,W] x", "", "size:1x2,x:1x3x640x640"),
        ("float[1,3,8,8] x, float[N,2] size", "", "size:1x2"),
        ("float[A,3,8,8] x, float[B,2] size", "--opt-shapes x:4x3x8x8", "size:4x2"),
    ],
)
def test_the_example_shapes_of_several_inputs_fit_each_other(inputs, given, example):
    body = "c = Conv(x, w) p = GlobalMaxPool(c) f = Flatten(p) y = Concat<axis=1>(f, size)"
    save(parse(f"({inputs}) => (float[?,6] y) {{ {body} }}", w=np.ones((4, 3, 1, 1))))
    cures = {refusal("build", "model.onnx", *given.split())["cure"]}
    if not given:
        cures |= {each.cure for each in trtsurgeon.inspect("model.onnx").model.obstacles}
    assert {re.search(r"--opt-shapes (\S+)", cure)[1] for cure in cures} == {example}
    cli(f"build model.onnx {given} --opt-shapes {example}")


def test_static_is_advised_only_where_it_works():
    export("ops_nms_ts_op17")
    assert "use --static" in cli("replace model.onnx")
    assert "--static" not in cli("replace model.onnx --static")
    save(parse("(float[9] x) => (float[N] y) { y = Unique(x) }"))
    assert "use --static" not in cli("replace model.onnx")
    cli("replace model.onnx --static", 2)


def two_levels(**metadata):
    """Like a feature pyramid, it takes only multiples of its stride."""
    model = parse(
        """(float[1,3,H,W] x) => (float[1,3,H,W] y) {
            p = MaxPool<kernel_shape=[8,8], strides=[8,8]>(x)  u = Resize(p, , scales)  y = Add(u, x) }""",
        scales=[1.0, 1, 8, 8],
    )
    onnx.helper.set_model_props(model, metadata)
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (45, 70, 3), np.uint8)).save("a.png")
    trtsurgeon.replace(save(model))


@pytest.mark.parametrize("stride", ["8", "[4.0, 8.0]"])
def test_photos_get_a_size_that_fits_the_stride(stride):
    two_levels(stride=stride)
    assert trtsurgeon.compare(images="a.png").verdict == "pass"


def test_photos_get_the_size_of_the_last_build():
    two_levels()
    with pytest.raises(trtsurgeon.BadInput):
        trtsurgeon.compare(images="a.png")
    trtsurgeon.build(opt_shapes="x:1x3x32x64")
    assert trtsurgeon.compare(images="a.png").verdict == "pass"


def cached_model(weights_in="blobs"):
    """As Hugging Face's cache has it: links to files that are named by their hashes."""
    for folder in {"blobs", "snapshots", weights_in}:
        Path(folder).mkdir()
    model = parse("(float[4] x) => (float[4] y) { a = Add(x, w) y = LeakyRelu(a) }", w=np.ones(4))
    onnx.save(model, "blobs/1a", save_as_external_data=True, location="weights", size_threshold=0)
    Path("blobs/weights").rename(f"{weights_in}/2b")
    Path("snapshots/model.onnx").symlink_to("../blobs/1a")
    Path("snapshots/weights").symlink_to(f"../{weights_in}/2b")
    return "snapshots/model.onnx"


def test_a_model_in_hugging_faces_cache_goes_through_every_command():
    path = cached_model()
    assert trtsurgeon.inspect(path).model.obstacles == ()
    trtsurgeon.replace(path, "out.onnx", all=True)
    assert trtsurgeon.build().plugins == {"SurgeonLeakyRelu": 1}
    assert trtsurgeon.compare().verdict == "pass"
    assert trtsurgeon.build(path, "plain.engine").engine.exists()


def test_weights_that_are_linked_to_another_folder_are_still_refused():
    assert "outside" in refusal("replace", cached_model("elsewhere"))["error"]


def cut_to(k, length):
    return f"(float[{length}] x) => (float[K] v) {{ {k} v, i = TopK(x, k) }}"


FIXED_K = "k = Constant<value=int64[1]{{{}}}>()".format
LEAST_K = f"{FIXED_K(50).replace('k =', 'most =')} n = Shape(x) k = Min(most, n)"
SCATTER = '(float[4] x) => (float[4] y) { y = ScatterND<reduction="add">(x, places, rows) }'
WRAP = '(float[4] x) => (float[6] y) {{ y = Pad<mode="{}">(x, pads) }}'.format
RNN = (
    "(float[1,1,2] x) => (float[1,1,1,2] y) {{ y = RNN<hidden_size=2, layout={}>(x, w, w) }}".format
)


def open_from(least):
    return {"profiles": {"x": Profile((least,), (80,), (80,))}}


@pytest.mark.parametrize(
    ("cure", "before", "after"),
    [
        ("K = min", (cut_to(FIXED_K(50), 20), 17, "rtx", {}), (cut_to(LEAST_K, 20), 17, "rtx", {})),
        ("Raise --min-shapes", (cut_to(FIXED_K(50), "n"), 17, "rtx", open_from(20)), (cut_to(FIXED_K(50), "n"), 17, "rtx", open_from(50))),
        ("at most 3840", (cut_to(FIXED_K(3841), 9000), 17, "rtx", {}), (cut_to(FIXED_K(3840), 9000), 17, "rtx", {})),
        ("a constant K", (cut_to(LEAST_K, "n"), 17, "8.5", open_from(50)), (cut_to(FIXED_K(50), "n"), 17, "8.5", open_from(50))),
        ("TensorRT 10 or later", (SCATTER, 17, "8.6", {}), (SCATTER, 17, "11", {})),
        ("with opset 17", (WRAP("wrap"), 19, "8.6", {}), (WRAP("edge"), 17, "8.6", {})),
        ("the sequence first", (RNN(1), 17, "rtx", {}), (RNN(0), 17, "rtx", {})),
    ],
)  # fmt: skip
def test_a_model_that_is_exported_as_the_lowering_says_is_taken(cure, before, after):
    def lower(text, opset, target, settings):
        constants = {"places": [[1]], "rows": [1.0], "pads": [1, 1], "w": np.ones((1, 2, 2))}
        lowered(parse(text, opset, **constants), target, **settings).raise_refusal()

    with pytest.raises(trtsurgeon.BadInput) as refused:
        lower(*before)
    assert cure in refused.value.cure
    lower(*after)


AFTER_NMS = {
    "nothing": "y = Identity(r)",
    "a transpose": "y = Transpose(r)",
    "a softmax": "y = Softmax<axis=0>(r)",
    "a mean": "y = ReduceMean<axes=[0]>(r)",
    "a sort": "u, w = Unique<axis=0>(r) y = Neg(u)",
    "a loop": """n = Shape<end=1>(r) k = Squeeze(n) y = Loop(k, ) <body = g (int64 t, bool go) => (bool on, float[4] o) {
        on = Identity(go) row = Gather(r, t) o = Neg(row) }>""",
}


@pytest.mark.parametrize("tail", AFTER_NMS)
def test_inspect_and_replace_foresee_what_fails(tail):
    def works(command, **options):
        try:
            return bool(command(**options))
        except trtsurgeon.BadInput:
            return False

    text = f"""(float[1,20,4] b, float[1,1,20] s) => (float[A,B] y) {{ i = NonMaxSuppression(b, s, most, iou)
        c = Gather<axis=1>(i, two)  q = Squeeze(b, first)  r = Gather(q, c)  {AFTER_NMS[tail]} }}"""
    path = save(parse(text, most=[10], iou=0.5, two=2, first=[0]))
    is_static = works(trtsurgeon.replace, model=path, static=True)
    result = trtsurgeon.replace(path)
    assert (result.static_helps or not result.data_dependent) == is_static
    obstacles = trtsurgeon.inspect(path).model.obstacles
    assert all(o.effect != "stops" for o in obstacles) == works(trtsurgeon.build)


def test_a_changed_model_gets_a_command_that_runs():
    trtsurgeon.replace(save(top_k("float"), "my model.onnx"))
    save(parse("(float[2] x) => (float[2] y) { y = Relu(x) }"), "my model.onnx")
    (command,) = re.findall("`trtsurgeon (.*?)`", refusal("compare")["error"])
    assert CliRunner().invoke(main, shlex.split(command)).exit_code == 0
    cli("compare")
    Path("my model.onnx").unlink()
    assert "Put it back, or name the files" in refusal("compare")["error"]


def test_quantize_names_its_own_flag_for_the_labelled_images():
    tile_model()
    Path("labels.json").write_text(json.dumps(as_coco(tile_data(count=8))))
    line = "quantize model.onnx --images data/images/val --data labels.json"
    (flag,) = re.findall(r"--[\w-]+", refusal(*line.split())["error"])
    cli(f"{line} {flag} data/images/val")


@pytest.mark.parametrize(
    ("flags", "says"),
    [("--rgb", "--rgb only applies"), ("--end-to-end --per-class", "Leave out --per-class")],
)
def test_a_refused_flag_is_named_as_it_was_typed(flags, says):
    save(ultralytics(final=True))
    assert says in refusal("replace", "model.onnx", *flags.split())["error"]

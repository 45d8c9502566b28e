import shlex
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trtsurgeon
from tests.cli.test_cli import LEAKY, cli
from tests.support.families import ultralytics
from tests.support.graphs import export, parse, save
from trtsurgeon import ops
from trtsurgeon.builder.parsing import ParserError, find_refused
from trtsurgeon.lowering.precision.patterns import patterns_for
from trtsurgeon.runtime import machine
from trtsurgeon.runtime.note import EngineNote

pytestmark = pytest.mark.heavy

W = np.full((2, 2, 1, 1), 200.0)


@pytest.fixture
def no_tensorrt(monkeypatch):
    monkeypatch.setattr(machine, "installed_runtimes", list)


def found(model, **options):
    obstacles = trtsurgeon.inspect(save(model), **options).model.obstacles
    return {(o.kind, o.effect, o.node): o for o in obstacles}


def test_it_reports_what_replace_does_and_writes_nothing():
    path, _ = export("ops_nms_ts_op17")
    result = trtsurgeon.inspect(path, runtime="rtx")
    assert list(Path().iterdir()) == [path]
    done = trtsurgeon.replace(path)
    assert result.model.replaced == done.replaced != ()
    assert [t.name for t in result.inputs] == [v.name for v in onnx.load(path).graph.input]
    (waits,) = [o for o in result.model.obstacles if o.kind != "input"]
    assert ((waits.node,), waits.effect) == (done.data_dependent, "slows")
    assert waits.cure.startswith("Add --static")
    assert result.model.parser.startswith("TensorRT-RTX")


def test_the_parser_is_asked_past_its_first_refusal():
    resize = 'Resize<mode="cubic", antialias=1>'
    model = parse(
        f"""(float[1,1,2,2] x, bool c) => (float y, float z, float w) {{
            a = {resize}(x,,s)  b = Relu(a)  y = {resize}(b,,s)
            foreign = local.Mine(x)  z = Relu(foreign)
            w = If(c) <then_branch = g () => (float[1,1] d) {{ d = Det(x) }},
                       else_branch = h () => (float[1,1] e) {{ e = ReduceSum<keepdims=0>(x, axes) }}> }}""",
        opset=18,
        s=[1.0, 1, 2, 2],
        axes=[2, 3],
    )
    result = trtsurgeon.inspect(save(model), runtime="rtx")
    obstacles = {o.node.removesuffix("_0"): o for o in result.model.obstacles}
    assert set(obstacles) == {"a", "y", "foreign", "d"}
    assert "Antialiasing" in obstacles["y"].problem
    assert "local.Mine" in obstacles["foreign"].cure
    assert "among 1 nodes" in result.not_checked[0]


@given(st.lists(st.booleans(), min_size=1, max_size=8), st.booleans())
def test_a_parser_that_crashes_or_names_one_node_by_its_index(refuses, crashes):
    body = " ".join(f"t{i + 1} = {'Sin' if r else 'Neg'}(t{i})" for i, r in enumerate(refuses))
    model = ops.open_model(
        parse(f"(float[2] t0) => (float[2] t{len(refuses)}) {{ {body} }}"), Path()
    )

    def ask(data):
        graph = onnx.load_from_string(data).graph
        known = {value.name for value in graph.input} | {node.output[0] for node in graph.node}
        assert all(node.input[0] in known for node in graph.node)
        errors = [ParserError(i, "", "no") for i, n in enumerate(graph.node) if n.op_type == "Sin"]
        return None if errors and crashes else errors[:1]

    answer = find_refused(model, ask)
    assert [r.node.label for r in answer.refused] == [f"t{i + 1}" for i in np.flatnonzero(refuses)]
    assert answer.unchecked == 0


def test_a_node_that_crashes_the_parser_is_named():
    result = trtsurgeon.inspect(export("tf_crop_and_resize_op17")[0], runtime="rtx")
    assert [o.problem for o in result.model.obstacles] == ["The parser refuses Loop: it crashes"]


def test_external_weights_are_found_from_another_folder():
    Path("far away").mkdir()
    model = parse("(float[1,2,2,2] x) => (float[1,2,2,2] y) { y = Conv(x, w) }", w=W)
    onnx.save(model, "far away/model.onnx", save_as_external_data=True, size_threshold=0)
    facts = trtsurgeon.inspect("far away/model.onnx", runtime="rtx").model
    assert (facts.obstacles, bool(facts.parser)) == ((), True)


@pytest.mark.parametrize(
    ("batch", "end_to_end", "stops"), [(1, True, False), ("n", True, False), ("n", False, True)]
)
def test_an_input_needs_a_size_only_where_build_asks_for_one(batch, end_to_end, stops, no_tensorrt):
    steps = {"end_to_end" if end_to_end else "add_nms": True}
    path = trtsurgeon.replace(save(ultralytics(batch=batch)), **steps).output
    assert any(each.kind == "input" for each in trtsurgeon.inspect(path).model.obstacles) == stops


def test_without_tensorrt_it_says_so_and_finds_the_rest(no_tensorrt):
    model = parse(
        """(double[9000] x, float[N] open, int64[1] n) => (double v, float u, float w) {
            v, i = TopK(x, k)  u = Unique(open)  w, j = TopK(open, n) }""",
        k=[5000],
    )
    obstacles = found(model)
    assert set(obstacles) == {
        ("input", "stops", "open"),
        ("topk", "stops", "v"),
        ("data-dependent", "slows", "u"),
    }
    assert obstacles["input", "stops", "open"].cure.startswith("Add, for example, --opt-shapes")
    assert "float64" in obstacles["topk", "stops", "v"].cure
    assert "--static` fails" in obstacles["data-dependent", "slows", "u"].cure
    assert "no parser was asked. No TensorRT is installed" in cli("inspect model.onnx")


def test_fp16_range_and_a_cure_that_build_takes():
    model = parse(
        """(float[1,2,2,2] x) => (float[1,2,2,2] y) {
            a = Conv(x, w)  b = Conv(a, w)  c = Conv(b, tiny)  d = Conv(c, tiny)  y = Conv(d, huge) }""",
        w=W,
        tiny=W / 1e5,
        huge=W * 1e3,
    )
    obstacles = found(model, inputs={"x": np.ones((1, 2, 2, 2))}, runtime="rtx")
    assert [key[1:] for key in obstacles] == [
        ("slows", "y_0"),
        ("corrupts", "b_0"),
        ("corrupts", "c_0"),
    ]
    overflow = obstacles["fp16", "corrupts", "b_0"]
    assert "1.6e+05" in overflow.problem
    patterns = shlex.split(overflow.cure.partition("add ")[2])[1::2]
    built = trtsurgeon.build("model.onnx", fp16=True, keep_fp32=patterns, runtime="rtx")
    assert built.half.nodes == ("a_0", "d_0")


names = st.lists(st.text("ab/.*[]?", min_size=1, max_size=5), unique=True, max_size=8)


@given(names, st.integers(0, 8))
def test_patterns_match_the_chosen_nodes_and_no_others(names, count):
    patterns = patterns_for(names[:count], names)
    assert [name for name in names if any(fnmatchcase(name, p) for p in patterns)] == names[:count]


def test_a_whole_module_is_one_pattern():
    names = ["/head/0/Conv", "/head/0/Relu", "/head/1/Conv"]
    assert patterns_for(names[:2], names) == ["/head/0/*"]


def test_an_engine_is_described_without_being_loaded(monkeypatch):
    monkeypatch.setattr(machine, "find_gpu", lambda: None)
    trtsurgeon.replace(save(parse(LEAKY), "é.onnx"))
    built = trtsurgeon.build(output="no suffix", workspace="1G", runtime="rtx")
    result = trtsurgeon.inspect("no suffix")
    assert (result.engine.model, result.engine.library) == (built.model, built.library)
    assert result.engine.note.tensorrt == built.tensorrt
    assert "not loaded" in result.not_checked[0]

    built.model.write_bytes(b"changed")
    content = Path("no suffix").rename("a.engine").read_bytes()
    printed = cli("inspect a.engine")
    assert all(text in printed for text in ("--workspace 1G", "1 SurgeonLeakyRelu", "none found"))

    Path("a.engine").write_bytes(content.replace(b"trtsurgeon:", b"other tool:"))
    assert "origin is unknown" in cli("inspect a.engine")
    Path("a.engine").write_bytes(content[: content.index(b"model_sha256")])
    assert "damaged" in cli("inspect a.engine", 2)
    Path("a.engine").write_bytes(b"")
    assert "not a TensorRT engine" in cli("inspect a.engine", 2)


@given(st.text(), st.binary(), st.binary())
def test_a_note_is_found_among_any_bytes(name, before, after):
    note = EngineNote("0.1.0", "rtx", "1.7", "fp16", name, "0" * 64, {"SurgeonNms": 1})
    Path("file").write_bytes(before + note.to_name().encode() + after)
    assert EngineNote.from_file(Path("file")) == note

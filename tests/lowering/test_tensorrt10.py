"""What NVIDIA's sources say of TensorRT 10 and 11, which no test here can run."""

import ctypes
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trtsurgeon
from tests.support import host
from tests.support.graphs import Surgery, assert_same, f32, parse, run, save, single
from tests.support.lowering import lowered
from trtsurgeon import ops
from trtsurgeon.builder.targets import ANY_TENSORRT
from trtsurgeon.graph.convert import to_proto
from trtsurgeon.lowering.limits import check_top_k
from trtsurgeon.runtime import loading
from trtsurgeon.runtime.machine import library_path

NMS = """(float[1,4,4] boxes, float[1,1,4] scores, bool[4] flags) => (bool[N] y) {
    kept = NonMaxSuppression(boxes, scores, most)
    rows = Gather<axis=1>(kept, two)
    y = Gather(flags, rows)
}"""


def nms_model():
    return parse(NMS, most=[4], two=2)


def op_types(job):
    return [node.op for node in job.model.graph.walk()]


def test_each_engine_gets_a_runtime_of_its_own(monkeypatch):
    class Runtime:
        """It takes one embedded library, as TensorRT's does."""

        def __init__(self, logger):
            self.engines = ["engine", None]

        def deserialize_cuda_engine(self, content):
            return self.engines.pop(0)

    monkeypatch.setattr(loading, "why_it_cannot_run", lambda runtime: None)
    trt = SimpleNamespace(Runtime=Runtime)
    session = SimpleNamespace(trt=trt, runtime="tensorrt", logger=None, load_plugins=lambda: None)
    Path("model.engine").touch()
    file = loading.EngineFile(Path("model.engine"), trusted=True)
    assert [loading.load_engine(session, file) for _ in range(2)] == ["engine"] * 2


@pytest.mark.parametrize(("version", "expected"), [(8601, len(ops.OPS)), (100001, 0)])
def test_only_tensorrt_8_gets_creators_in_its_layout(version, expected):
    source = f"""
        int getInferLibVersion() {{ return {version}; }}
        int count(void* (*getPluginCreators)(int*)) {{ int n = -1; getPluginCreators(&n); return n; }}
    """
    command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", "caller.so"]
    subprocess.run(command, input=source, text=True, check=True)
    caller, ours = (ctypes.CDLL(str(p)) for p in (Path("caller.so").absolute(), library_path()))
    assert caller.count(ours.getPluginCreators) == expected


@pytest.mark.parametrize(("known", "typical"), [(True, 50), (False, 1)])
def test_a_trim_is_tuned_for_a_constant_length(known, typical):
    sums = host.Arithmetic(known)
    inputs = [host.Tensor("float32", (50, 4)), host.Tensor("int32", (1,))]
    assert host.plugin_of(ops.Trim()).outputs(inputs, sums)[0].shape == (50, 4)
    assert sums.typical == [typical]


def test_booleans_are_trimmed_as_integers():
    plugin = host.plugin_of(ops.Trim())
    inputs = [host.Tensor("bool", (5,)), host.Tensor("int32", (1,))]
    assert not plugin.supports(inputs, plugin.outputs(inputs))

    surgery = Surgery(nms_model())
    model = lowered("rewritten.onnx", "11").model
    (trim,) = (node for node in model.graph.walk() if node.is_op(ops.Trim.kind()))
    assert {value.dtype.name for value in (*trim.inputs, *trim.outputs)} == {"int32"}
    ops.expand(ops.plugin_nodes(model))
    feed = {
        "boxes": f32([[[0, 0, 1, 1], [0, 0, 1, 1], [2, 2, 3, 3], [4, 4, 5, 5]]]),
        "scores": f32([[[0.4, 0.3, 0.2, 0.1]]]),
        "flags": np.array([True, True, False, True]),
    }
    assert_same(run(to_proto(model), feed), surgery.check(feed))
    assert trtsurgeon.build("rewritten.onnx", runtime="rtx").plugins["SurgeonTrim"] == 1


@given(
    shape=st.lists(st.integers(1, 19), min_size=1, max_size=3),
    axis=st.integers(-1, 0),
    exclusive=st.integers(0, 1),
    reverse=st.integers(0, 1),
    dtype=st.sampled_from([np.int32, np.int64]),
    opset=st.sampled_from([11, 17]),
)
def test_cumulative_sums_of_integers_need_no_loop(shape, axis, exclusive, reverse, dtype, opset):
    feed = {"x": np.random.default_rng(0).integers(-99, 99, shape).astype(dtype)}
    model = single("CumSum", feed, opset, {"axis": axis}, exclusive=exclusive, reverse=reverse)
    expected, job = run(model, feed), lowered(model, "10.0")
    assert "CumSum" not in op_types(job)
    assert_same(run(to_proto(job.model), feed), expected)


@pytest.mark.parametrize(("target", "dtype"), [("11", np.int32), ("10.0", np.float32)])
def test_other_cumulative_sums_stay(target, dtype):
    model = single("CumSum", {"x": np.ones(9, dtype)}, constants={"axis": 0})
    assert "CumSum" in op_types(lowered(model, target))


@pytest.mark.parametrize(("alpha", "beta"), [(0.5, 1.0), (1.0, 2.0), (0.5, 2.0), (4.0, None)])
def test_a_half_gemm_keeps_no_factors(alpha, beta):
    feed = {"x": f32(np.arange(18).reshape(2, 9))}
    constants = {"w": f32(np.eye(9, 3))} | ({"c": f32([1, 2, 3])} if beta else {})
    model = single("Gemm", feed, constants=constants, alpha=alpha, beta=beta or 3.0)
    expected, job = run(model, feed), lowered(model, "10.0", fp16=True)
    (gemm,) = (node for node in job.model.graph.walk() if node.is_op("Gemm"))
    assert (gemm.output.dtype, gemm.attrs) == (np.float16, {})
    assert_same(run(to_proto(job.model), feed), expected)


def test_a_scatter_keeps_no_idle_reduction():
    constants = {"places": [[0]], "rows": f32([5])}
    model = single("ScatterND", {"x": f32([1, 2])}, constants=constants, reduction="none")
    (scatter,) = (n for n in lowered(model, "10.0").model.graph.walk() if n.is_op("ScatterND"))
    assert not scatter.attrs


@pytest.mark.parametrize(
    ("target", "static", "advised"), [("10.0", False, 1), ("10.0", True, 0), ("11", False, 0)]
)
def test_static_is_advised_where_data_dependent_shapes_are_slow(target, static, advised):
    rewritten = trtsurgeon.replace(save(nms_model()), static=static).output
    found = lowered(rewritten, target).obstacles
    assert [(o.effect, "replace --static`" in o.cure) for o in found] == [("slows", True)] * advised


def test_a_computed_k_stops_only_8_5():
    model = parse("(float[9] x, int64[1] k) => (float[K] y, int64[K] i) { y, i = TopK(x, k) }")
    assert [t for t in ("8.5", "8.6", "10.0", "11") if lowered(model, t).obstacles] == ["8.5"]
    job = lowered(model)
    job.target = ANY_TENSORRT
    check_top_k(job)
    assert not job.obstacles


INTEGERS = st.sampled_from([np.int32, np.int64])


@given(
    st.lists(st.tuples(st.integers(-19, 19), st.integers(-7, 7)), min_size=1, max_size=6),
    INTEGERS,
    INTEGERS,
    st.sampled_from(["fed", "stored", "scalar"]),
)
def test_powers_of_integers_are_exact_without_pow(terms, base_type, exponent_type, how):
    terms = [*terms, (-1, 1001), (-1, -64), (0, 64), (19, 7)]  # the last needs 30 bits
    bases, exponents = np.array([(b or 2 if e < 0 else b, e) for b, e in terms]).T
    exponents = (np.abs(exponents[0]) if how == "scalar" else exponents).astype(exponent_type)
    feed, given = {"x": bases.astype(base_type)}, {"e": exponents}
    model = single("Pow", feed | given) if how == "fed" else single("Pow", feed, constants=given)
    job = lowered(model, "10.0")
    assert "Pow" not in op_types(job)
    found = run(to_proto(job.model), feed | given if how == "fed" else feed)["y"]
    assert found.dtype == base_type
    assert found.tolist() == [int(int(b) ** int(e)) for b, e in np.broadcast(bases, exponents)]


@pytest.mark.parametrize("base", [np.float32, np.float16])
def test_a_float_gets_an_exponent_of_its_own_type(base):
    feed = {"x": base([-1.5, 0.5, 3, -1]), "e": np.int64([3, -2, 0, 2049])}
    job = lowered(single("Pow", feed), "10.0")
    (power,) = (node for node in job.model.graph.walk() if node.is_op("Pow"))
    assert [value.dtype for value in power.inputs] == [np.float32] * 2
    assert_same(run(to_proto(job.model), feed), {"y": base([-3.375, 4, 1, -1])})


def test_a_root_of_integers_is_refused():
    model = single("Pow", {"x": np.int64([4])}, constants={"e": f32(0.5)})
    with pytest.raises(trtsurgeon.BadInput, match="Cast the base to float"):
        lowered(model, "10.0").raise_refusal()


@pytest.mark.parametrize("exported", ["float", "float16"])
@pytest.mark.parametrize(("target", "summed"), [("8.6", "float16"), ("10.0", "float32"), ("rtx", "float32")])  # fmt: skip
def test_a_strongly_typed_layer_norm_is_given_fp32(exported, target, summed):
    dtype = np.float32 if exported == "float" else np.float16
    model = parse(
        f"""({exported}[2,16] x) => ({exported}[2,16] y) {{
            a = MatMul(x, w) n = LayerNormalization(a, gain) y = MatMul(n, w) }}""",
        w=np.eye(16, dtype=dtype),
        gain=np.ones(16, dtype),
    )
    feed = {"x": np.random.default_rng(0).normal(0, 900, (2, 16)).astype(dtype)}
    expected, job = run(model, feed), lowered(model, target, fp16=True)
    types = {n.op: {v.dtype.name for v in n.inputs} for n in job.model.graph.walk()}
    assert (types["LayerNormalization"], types["MatMul"]) == ({summed}, {"float16"})
    assert_same(run(to_proto(job.model), feed), expected, atol=4e-3)

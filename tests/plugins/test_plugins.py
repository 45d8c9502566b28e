"""The plugin library on the host: all that a builder asks of it, and its refusals."""

import ctypes
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import cases, host
from trtsurgeon import ops
from trtsurgeon.graph.probing import scratch
from trtsurgeon.runtime.machine import library_path

every_op = pytest.mark.parametrize("generate", cases.GENERATORS, ids=lambda g: g.__name__)


def test_python_and_both_interfaces_have_the_same_ops():
    generated = {generate(np.random.default_rng(0))[0].op_type for generate in cases.GENERATORS}
    assert (
        set(host.creators())
        == set(host.creators("getPluginCreators", 1))
        == set(ops.OPS)
        == generated
    )


@every_op
@given(seed=st.integers(0, 2**32))
def test_types_and_shapes_are_the_definitions(generate, seed):
    op, arrays = generate(np.random.default_rng(seed))
    plugin, inputs = host.plugin_of(op), host.usual_tensors(op, arrays)
    outputs = plugin.outputs(inputs)
    assert plugin.supports(inputs, outputs)
    _, values = scratch(*arrays)
    for value, array in zip(values, arrays, strict=True):
        value.shape = array.shape
    rows = slice(isinstance(op, ops.Trim), None)  # how many it keeps is data
    for tensor, result, (dtype, shape) in zip(
        outputs, cases.defined(op, arrays), op.signatures(values), strict=True
    ):
        assert tensor.dtype == result.dtype == dtype
        assert tensor.shape[rows] == result.shape[rows] == tuple(shape)[rows]


def test_a_definition_may_give_its_input_back():
    maps = np.arange(4, dtype=np.float32).reshape(1, 1, 2, 2)
    np.testing.assert_array_equal(*cases.defined(ops.Spp((1,)), [maps]), maps)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("format_", [host.LINEAR, host.HWC8, host.HWC, host.CHW2])
def test_a_half_head_leaves_the_builder_no_choice_of_format(dtype, format_):
    plugin = host.plugin_of(ops.HalfPyramidNms((8.0,), 10, 0.25, 0.5))
    maps = [host.Tensor(dtype, (1, 8, 4, 4), format_)] * 2
    assert plugin.supports(maps, plugin.outputs(maps)) == (
        (dtype, format_) == ("float16", host.HWC8)
    )


def offered(plugin, inputs, position, dtype):
    """Whether a builder could give this input that type, in any format."""
    return any(
        plugin.supports(
            [*inputs[:position], host.Tensor(dtype, inputs[position].shape, format_)],
            [],
            len(inputs),
        )
        for format_ in range(13)
    )


@every_op
@given(seed=st.integers(0, 2**32))
@settings(max_examples=10)
def test_no_input_takes_both_bytes_and_floats(generate, seed):
    """A weakly typed builder would be free to quantize the one, or to dequantize the other."""
    op, arrays = generate(np.random.default_rng(seed))
    plugin, inputs = host.plugin_of(op), host.usual_tensors(op, arrays)
    for position, tensor in enumerate(inputs):
        takes = {t: offered(plugin, inputs, position, t) for t in host.TYPES}
        assert takes[tensor.dtype]
        assert not (takes["int8"] and (takes["float16"] or takes["float32"]))


@every_op
def test_attributes_survive_storage_and_each_is_required(generate, capfd):
    op, _ = generate(np.random.default_rng(1))
    attributes = host.attributes_of(op)
    stored = host.plugin_of(op).in_a_context().stored_fields()
    assert {n: v.tolist() for n, v in stored.items()} == {
        n: np.ravel(v).tolist() for n, v in attributes.items()
    }
    for name, value in attributes.items():
        wrong_type = np.ones(value.shape, np.int32 if value.dtype.kind == "f" else np.float32)
        out_of_range = np.full_like(value, np.nan if value.dtype.kind == "f" else -2)
        others = {key: kept for key, kept in attributes.items() if key != name}
        for damaged in ({}, {name: wrong_type}, {name: out_of_range}, {name: np.resize(value, 99)}):
            with pytest.raises(host.Refused):
                host.Plugin.create(op.op_type, others | damaged)
            assert f"attribute {name}" in capfd.readouterr().err
    with pytest.raises(host.Refused):
        host.Plugin.create(op.op_type, attributes | {"from_the_future": 1})


@every_op
def test_a_wrong_number_of_inputs_is_refused(generate):
    op, arrays = generate(np.random.default_rng(1))
    with pytest.raises(host.Refused):
        host.plugin_of(op).outputs(host.tensors_like([*arrays, arrays[0]]))


def test_a_wrong_shape_is_refused_with_what_was_received(capfd):
    with pytest.raises(host.Refused):
        host.plugin_of(ops.Nms()).outputs(
            [host.Tensor("float32", (1, 9, 4)), host.Tensor("float32", (1, 2, 8))]
        )
    assert "the scores must be [1, ?, 9], not [1, 2, 8]" in capfd.readouterr().err


def nms_workspace(images, classes, boxes):
    plugin = host.plugin_of(ops.Nms())
    inputs = [
        host.Tensor("float32", (images, boxes, 4)),
        host.Tensor("float32", (images, classes, boxes)),
    ]
    return plugin.workspace(inputs, plugin.outputs(inputs))


@pytest.mark.parametrize("shape", [(1, 1, 100_000), (32, 80, 8400)])
def test_nms_workspace_stays_under_256_mib(shape):
    assert 0 < nms_workspace(*shape) < 256 << 20


@given(st.tuples(*[st.integers(1, most) for most in (20, 20, 4000)]), st.integers(0, 2))
def test_nms_workspace_for_the_largest_shape_serves_smaller_ones(shape, axis):
    larger = [length + (i == axis) * length for i, length in enumerate(shape)]
    assert nms_workspace(*shape) <= nms_workspace(*larger)


def test_an_output_beyond_32_bit_counts_is_refused(capfd):
    with pytest.raises(host.Refused):
        nms_workspace(64, 1203, 100_000)
    assert "max_output_boxes_per_class" in capfd.readouterr().err


def test_tensorrt_8_bytes_load_and_every_cut_is_refused():
    creator = host.creators("getPluginCreators", 1)["SurgeonSpp"]

    def stored(plugin):
        buffer = ctypes.create_string_buffer(host.virtual(plugin, 11, ctypes.c_size_t))
        host.virtual(plugin, 12, None, buffer)
        return buffer.raw

    def load(data):
        return host.virtual(creator, 5, ctypes.c_void_p, b"layer", data, ctypes.c_size_t(len(data)))

    fields = host.pack_fields({"kernels": [1, 5]})
    data = stored(host.virtual(creator, 4, ctypes.c_void_p, b"layer", ctypes.byref(fields)))
    assert (
        data
        == b"SURG" + np.int32([1, 1, 7]).tobytes() + b"kernels" + np.int32([5, 2, 1, 5]).tobytes()
    )
    assert stored(load(data)) == data
    assert not any(load(data[:end]) for end in range(len(data)))
    assert not load(data + b"\0")


@pytest.mark.parametrize("load", ["registry.load_library(path)", "ctypes.CDLL(path)"])
@pytest.mark.parametrize(
    "runtime", ["tensorrt_rtx as trt", "tensorrt_lean_libs, tensorrt_lean_bindings as trt"]
)
def test_the_library_registers(runtime, load):
    script = f"""if True:
        import ctypes, sys, {runtime}
        path, registry = sys.argv[1], trt.get_plugin_registry()
        assert {load} is not None
        print(*(creator.name for creator in registry.all_creators))
    """
    printed = subprocess.run(
        [sys.executable, "-c", script, library_path()], capture_output=True, text=True, check=True
    )
    assert set(printed.stdout.split()) >= set(ops.OPS)


def test_it_links_to_neither_tensorrt_nor_cuda():
    needed = subprocess.run(
        ["ldd", library_path()], capture_output=True, text=True, check=True
    ).stdout
    assert "libstdc++" in needed
    assert not any(name in needed for name in ("nvinfer", "tensorrt", "cuda"))

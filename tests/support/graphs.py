"""Making, rewriting and running small models."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import trtsurgeon

ROOT = Path(__file__).parents[2]
EXPORTS = ROOT / "tests" / "exports"


def f32(values):
    return np.array(values, np.float32)


def parse(text, opset=17, functions="", **constants):
    """A model from ONNX's text form: "(float[2] x) => (float[2] y) { y = Relu(x) }"."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} graph {text} {functions}")
    for name, content in constants.items():
        array = np.asarray(content)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def single(op, feed, opset=17, constants=None, inputs=None, outputs=("y",), **attrs):
    """A model of one node that takes arrays like those of `feed`."""
    constants = constants or {}
    node = helper.make_node(op, inputs or [*feed, *constants], outputs, name="node", **attrs)
    graph = helper.make_graph(
        [node],
        "graph",
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for n, a in feed.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    for output, inferred in zip(
        model.graph.output, onnx.shape_inference.infer_shapes(model).graph.output, strict=True
    ):
        output.CopyFrom(inferred)
        for dim in output.type.tensor_type.shape.dim:
            dim.Clear()
    return model


def save(model, name="model.onnx"):
    onnx.save(model, name)
    return Path(name)


def session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    loaded = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in loaded.get_outputs()]
    return lambda feed: dict(zip(names, loaded.run(None, dict(feed)), strict=True))


def run(model, feed):
    return session(model)(feed)


class Surgery:
    """A model after `replace`, and after `restore` on that."""

    def __init__(self, model, **options):
        self.source = save(model) if isinstance(model, onnx.ModelProto) else model
        self.result = trtsurgeon.replace(self.source, "rewritten.onnx", **options)
        self.model = onnx.load("rewritten.onnx")
        self.ops = Counter(node.op_type for node in walk(self.model.graph))
        self.plugins = {
            op[len("Surgeon") :]: n for op, n in self.ops.items() if op.startswith("Surgeon")
        }
        self.reasons = " ".join(kept.reason for kept in self.result.kept)
        trtsurgeon.restore("rewritten.onnx", "restored.onnx")
        self.run = session("restored.onnx")

    def check(self, feed, atol=0.0):
        """The original's outputs, which the restored model must give too."""
        expected = run(self.source, feed)
        assert_same(self.run(feed), expected, atol, padded=bool(self.result.added_outputs))
        return expected


def assert_same(found, expected, atol=0.0, padded=False):
    for name, array in expected.items():
        ours = found[name]
        if padded and ours.shape != array.shape:
            axis = next(
                i for i, (a, b) in enumerate(zip(ours.shape, array.shape, strict=True)) if a != b
            )
            ours, padding = np.split(ours, [array.shape[axis]], axis)
            assert not padding.any(), name
            assert [array.shape[axis]] in [
                v.tolist() for k, v in found.items() if k not in expected
            ]
        assert (ours.shape, ours.dtype) == (array.shape, array.dtype), name
        np.testing.assert_allclose(ours, array, rtol=0, atol=atol, err_msg=name)


def walk(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from walk(attribute.g)


def exports(*patterns):
    paths = (path for pattern in patterns for path in EXPORTS.glob(f"{pattern}.onnx"))
    return sorted(str(path.relative_to(EXPORTS).with_suffix("")) for path in paths)


def export(name):
    """A copy of an exported graph in the working folder, and its input."""
    with np.load(EXPORTS / f"{name}.npz") as arrays:
        return Path(shutil.copy(EXPORTS / f"{name}.onnx", "model.onnx")), dict(arrays)


def trained_export(name, image):
    """The same for a Faster R-CNN, with trained weights. `image` is "any" or "clear"."""
    trained = dict(np.load(EXPORTS / "trained_fasterrcnn.npz"))
    model = onnx.load(EXPORTS / f"{name}.onnx")
    for weights in model.graph.initializer:
        weights.CopyFrom(numpy_helper.from_array(trained[weights.name], weights.name))
    return save(model), {"images": trained[image]}


def enlarged_top(images):
    """The upper two of a trained image's three rows of objects, at twice the size."""
    return images[..., :212, :].repeat(2, 2).repeat(2, 3)


def shape_flags(path, feed):
    """Profiles for a model whose inputs vary: from three quarters of the feed's sides to double."""
    flags = {"min_shapes": {}, "opt_shapes": {}, "max_shapes": {}}
    for value in onnx.load(path).graph.input:
        if value.name not in feed:
            continue
        sizes = list(zip(value.type.tensor_type.shape.dim, feed[value.name].shape, strict=True))
        if not all(dim.dim_value for dim, _ in sizes):
            for flag, factor in zip(flags.values(), (0.75, 1, 2), strict=True):
                flag[value.name] = [
                    dim.dim_value or max(int(size * factor), 1) for dim, size in sizes
                ]
    return flags

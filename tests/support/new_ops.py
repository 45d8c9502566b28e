"""Nodes that an older parser lacks or misreads, each in a model that takes `FEED`."""

import numpy as np
import onnx

from tests.support.graphs import f32, parse

_random = np.random.default_rng(0)
FEED = {"x": f32(_random.normal(size=(2, 4, 5, 7)))}
_CONSTANTS = {
    "last_two": [-1, 2],
    "no_axes": np.zeros(0, np.int64),
    "pads": [1, 2, 0, 3],
    "scales": [2.0, 3.0],
    "sizes": [9, 11],
    "zero": 0.0,
    "three": 3,
    "starts": np.int32([1, 1]),
    "ends": np.int32([2, 3]),
    "per_channel": _random.normal(size=4),
    "per_column": _random.normal(size=7),
    "grid": _random.uniform(-1.1, 1.1, (2, 3, 3, 2)),
    "places": [[1, 0], [0, 2]],
    "rows": _random.normal(size=(2, 5, 7)),
}
REDUCTIONS = ["Max", "Min", "Mean", "Prod", "L1", "L2", "LogSumExp", "SumSquare"]
NEW_OPS = {
    **{f"Reduce{name}": (18, f"y = Reduce{name}<keepdims=0>(x, last_two)") for name in REDUCTIONS},
    "ReduceLogSum": (18, "a = Abs(x) y = ReduceLogSum(a, last_two)"),
    "all axes": (18, "y = ReduceMean(x, no_axes)"),
    "no axes": (18, "y = ReduceMean<noop_with_empty_axes=1>(x)"),
    "sum over no axes": (13, "y = ReduceSum<noop_with_empty_axes=1>(x, no_axes)"),
    "booleans": (20, "p = Greater(x, zero) a = ReduceMin(p, last_two) y = Cast<to=1>(a)"),
    "uneven Split": (18, "a, b, c = Split<axis=3, num_outputs=3>(x) y = Concat<axis=3>(c, a)"),
    "Pad on axes": (18, "y = Pad(x, pads, , last_two)"),
    "Resize by scales": (18, 'y = Resize<axes=[3,2], mode="linear">(x, , scales)'),
    "Resize to sizes": (19, 'y = Resize<axes=[2,3], mode="linear", antialias=1>(x, , , sizes)'),
    "undilated pool": (19, "y = AveragePool<kernel_shape=[2,2], dilations=[1,1]>(x)"),
    "Cast": (19, "i = Cast<to=6, saturate=1>(x) y = CastLike(i, x)"),
    "part of a shape": (15, "s = Shape<start=1, end=-1>(x) a = ReduceSum(s) b = Cast<to=1>(a) "
                            "y = Mul(x, b)"),
    "Slice without axes": (13, "y = Slice(x, starts, ends)"),
    "listed constant": (13, "s = Constant<value_ints=[8,35]>() y = Reshape(x, s)"),
    "GridSample": (20, 'y = GridSample<mode="linear">(x, grid)'),
    "cubic GridSample": (20, 'y = GridSample<mode="cubic">(x, grid)'),
    "ScatterND": (18, 'y = ScatterND<reduction="none">(x, places, rows)'),
    "LayerNormalization": (17, "y = LayerNormalization(x, per_column, per_column)"),
    "GroupNormalization": (21, "y = GroupNormalization<num_groups=2>(x, per_channel, per_channel)"),
    "RMSNormalization": (23, "y = RMSNormalization(x, per_column)"),
    "integer exponent": (15, "y = Pow(x, three)"),
    "integer base": (15, "i = Cast<to=6>(x) p = Pow(i, three) y = Cast<to=1>(p)"),
    "integer Pow": (15, "a = Abs(x) i = Cast<to=6>(a) p = Pow(three, i) y = Cast<to=1>(p)"),
    "Mish": (18, "y = Mish(x)"),
    "Gelu": (20, "y = Gelu(x)"),
    "Gelu by tanh": (20, 'y = Gelu<approximate="tanh">(x)'),
    "Swish": (24, "y = Swish(x)"),
    "Attention": (23, "y = Attention<is_causal=1>(x, x, x)"),
}  # fmt: skip


def model_of(opset, body, shape="2,4,5,7"):
    used = {name: value for name, value in _CONSTANTS.items() if name in body}
    model = parse(f"(float[{shape}] x) => (float y) {{ {body} }}", opset, **used)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


def all_in_one():
    """With an output for each, so that one build serves."""
    whole = parse("(float[2,4,5,7] x) => (float[2,4,5,7] y) { y = Neg(x) }", 24)
    for name, (_, body) in NEW_OPS.items():
        part = onnx.compose.add_prefix_graph(model_of(24, body).graph, f"{name}/")
        for node in part.node:
            node.input[:] = ["x" if tensor == f"{name}/x" else tensor for tensor in node.input]
        for field in ("node", "initializer", "output"):
            getattr(whole.graph, field).extend(getattr(part, field))
    return whole

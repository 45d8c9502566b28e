"""Seeded networks of the blocks that detectors are made of, in the spellings of their exporters."""

import math
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

FAR = 2**63 - 1


@dataclass(frozen=True)
class Map:
    name: str
    channels: int
    stride: int = 1


class Network:
    """Its input is [batch, channels, height, width], with sides that are multiples of 16."""

    def __init__(self, seed, opset=17, channels=3):
        self.random, self.opset = np.random.default_rng(seed), opset
        self.nodes, self.stored = [], []
        self.input = Map("x", channels)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def constant(self, content):
        array = np.asarray(content)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.stored.append(numpy_helper.from_array(array, f"stored{len(self.stored)}"))
        return self.stored[-1].name

    def op(self, op, *inputs, outputs=1, **attrs):
        names = [
            v.name if isinstance(v, Map) else v if isinstance(v, str) else self.constant(v)
            for v in inputs
        ]
        name = f"{op}{len(self.nodes)}"
        results = [f"{name}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(op, names, results, name, **attrs))
        return results[0] if outputs == 1 else results

    def same(self, op, x, *inputs, **attrs):
        return Map(self.op(op, x, *inputs, **attrs), x.channels, x.stride)

    def shape(self, x, *lengths):
        """Of numbers and the letters n, h, w and t for pixels, as an open export computes it."""
        n, h, w = (self.op("Gather", self.op("Shape", x), [axis]) for axis in (0, 2, 3))
        named = {"n": n, "h": h, "w": w, "t": self.op("Mul", h, w)}
        return self.op("Concat", *(named.get(length, [length]) for length in lengths), axis=0)

    def weights(self, *shape):
        return self.random.standard_normal(shape) / math.sqrt(math.prod(shape[1:]))

    def model(self, *outputs, shape=("batch", None, "height", "width")):
        shape = [shape[0], self.input.channels, *shape[2:]]
        graph = helper.make_graph(
            self.nodes,
            "network",
            [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
            [helper.make_tensor_value_info(y.name, onnx.TensorProto.FLOAT, None) for y in outputs],
            self.stored,
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def width(self):
        return self.pick(8, 16, 24, int(self.random.integers(1, 30)))

    def conv(self, x, channels=None, side=None, stride=1, groups=1, dilation=1):
        channels, side = channels or self.width(), side or self.pick(1, 3)
        stored = [self.weights(channels, x.channels // groups, side, side)]
        stored += self.pick([], [0.2 * self.weights(channels)])
        reach = (side - 1) * dilation
        pads = [reach // 2] * 2 + [reach - reach // 2] * 2
        attrs = {"strides": [stride] * 2, "group": groups, "dilations": [dilation] * 2}
        source, spelling = x, self.pick("pads", "pads", "pad", "auto")
        if spelling == "pad" and reach:
            source = self.op("Pad", x, [0, 0, *pads[:2], 0, 0, *pads[2:]])
        elif spelling == "auto" and stride == dilation == 1:
            attrs["auto_pad"] = self.pick("SAME_UPPER", "SAME_LOWER")
        else:
            attrs["pads"] = pads
        return Map(self.op("Conv", source, *stored, **attrs), channels, x.stride * stride)

    def norm(self, x):
        gain, variance = self.random.uniform(0.7, 1.3, (2, x.channels))
        bias, mean = 0.2 * self.random.standard_normal((2, x.channels))
        if self.pick(True, False):
            return self.same("BatchNormalization", x, gain, bias, mean, variance)
        scaled = self.same(self.pick("Mul", "Div"), x, gain.reshape(1, -1, 1, 1))
        return self.same(self.pick("Add", "Sub"), scaled, bias.reshape(-1, 1, 1))

    def activation(self, x, name=None):
        known = [name for name, (opset, _) in ACTIVATIONS.items() if opset <= self.opset]
        return Map(ACTIVATIONS[name or self.pick(*known)][1](self.op, x), x.channels, x.stride)

    def unit(self, x, *args, **kwargs):
        y = self.conv(x, *args, **kwargs)
        return self.activation(self.norm(y) if self.pick(True, False) else y)

    def concat(self, *maps):
        name = self.op("Concat", *maps, axis=self.pick(1, -3))
        return Map(name, sum(x.channels for x in maps), maps[0].stride)

    def split(self, x, *sizes):
        if self.pick(True, False):
            ends = np.cumsum(sizes).tolist()
            names = [
                self.op("Slice", x, [b - n], [b], [1]) for n, b in zip(sizes, ends, strict=True)
            ]
        elif self.opset >= 13:
            names = self.op("Split", x, list(sizes), axis=1, outputs=len(sizes))
        else:
            names = self.op("Split", x, split=list(sizes), axis=1, outputs=len(sizes))
        return [Map(name, size, x.stride) for name, size in zip(names, sizes, strict=True)]

    def upsample(self, x, **attrs):
        attrs = attrs or self.pick(
            {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
            {},
            {"mode": "linear"},
            {"mode": "linear", "coordinate_transformation_mode": "align_corners"},
        )
        name = self.op("Resize", x, np.zeros(0), [1.0, 1, 2, 2], **attrs)
        return Map(name, x.channels, x.stride // 2)

    def downsample(self, x):
        match self.pick("conv", "depthwise", "max", "mean", "ceil", "zeros"):
            case "conv":
                return self.unit(x, side=3, stride=2)
            case "depthwise":
                return self.unit(x, x.channels, 3, 2, x.channels)
            case "max":
                y = self.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
            case "mean":
                attrs = {"pads": [1] * 4, "count_include_pad": self.pick(0, 1)}
                y = self.op("AveragePool", x, kernel_shape=[3, 3], strides=[2, 2], **attrs)
            case "ceil":
                y = self.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
            case "zeros":
                padded = self.op("Pad", x, [0, 0, 0, 0, 0, 0, 1, 1])
                y = self.op("MaxPool", padded, kernel_shape=[3, 3], strides=[2, 2])
        return Map(y, x.channels, 2 * x.stride)

    def odd_conv(self, x):
        groups = self.pick(*(n for n in range(1, x.channels + 1) if x.channels % n == 0))
        channels = groups * self.pick(1, 2, 4)
        return self.unit(x, channels, self.pick(1, 2, 3, 5), 1, groups, self.pick(1, 2))

    def residual(self, x):
        y = self.pick(self.unit, self.conv)(self.unit(x), x.channels)
        y = self.same("Add", *self.pick((x, y), (y, x)))
        return self.activation(y) if self.pick(True, False) else y

    def c2f(self, x):
        half = self.width()
        parts = self.split(self.unit(x, 2 * half, 1), half, half)
        for _ in range(self.pick(1, 2, 4)):
            parts.append(self.residual(parts[-1]))
        return self.unit(self.concat(*parts), side=1)

    def c3(self, x):
        first, second = (self.activation(self.conv(x, side=1), "silu") for _ in range(2))
        return self.unit(self.activation(self.norm(self.concat(self.residual(first), second))))

    def crossing(self, x):
        """Maps that are in several joins, and twice in one."""
        maps = [x, *(self.unit(x) for _ in range(5))]
        joins = [self.concat(*(self.pick(*maps) for _ in range(6))) for _ in range(2)]
        return self.concat(self.unit(joins[0]), self.unit(self.odd_depthwise(joins[1])))

    def odd_depthwise(self, x):
        return self.unit(x, x.channels, 3, 1, x.channels)

    def shuffles(self, x):
        half = self.width()
        x = self.unit(x, 2 * half)
        for _ in range(self.pick(1, 3, 6)):
            kept, branch = self.split(x, half, half)
            x = self.concat(kept, self.unit(self.odd_depthwise(self.unit(branch, half)), half, 1))
            halves = self.op("Reshape", x, self.shape(x, "n", 2, half, "h", "w"))
            mixed = self.op("Transpose", halves, perm=[0, 2, 1, 3, 4])
            x = Map(self.op("Reshape", mixed, self.shape(x, "n", -1, "h", "w")), 2 * half, x.stride)
        return x

    def focus(self, x):
        if self.pick(True, False):
            name = self.op("SpaceToDepth", x, blocksize=2)
        else:
            rows = [self.op("Slice", x, [top], [FAR], [2], [2]) for top in (0, 1)]
            parts = [
                self.op("Slice", row, [left], [FAR], [3], [2]) for left in (0, 1) for row in rows
            ]
            name = self.op("Concat", *parts, axis=1)
        channels, side = self.width(), self.pick(1, 3)
        y = self.op(
            "Conv", name, self.weights(channels, 4 * x.channels, side, side), pads=[side // 2] * 4
        )
        return self.activation(Map(y, channels, 2 * x.stride))

    def spp(self, x):
        def pool(source, side):
            return self.same("MaxPool", source, kernel_shape=[side] * 2, pads=[side // 2] * 4)

        parts, is_fast = [self.unit(x)], self.pick(True, False)
        for side in (3, 5, 7):
            parts.append(pool(parts[-1], 3) if is_fast else pool(parts[0], side))
        return self.unit(self.concat(*self.pick(parts, parts[::-1])), side=1)

    def excitation(self, x):
        x, spelling = self.unit(x, 8 + self.width()), self.pick("pool", "mean", "dense")
        if spelling != "mean":
            pooled = self.op("GlobalAveragePool", x)
        elif self.opset >= 18:
            pooled = self.op("ReduceMean", x, [-1, -2])
        else:
            pooled = self.op("ReduceMean", x, axes=[2, 3])
        if spelling == "dense":
            rows = self.op(
                "Gemm", self.op("Flatten", pooled), self.weights(12, x.channels), transB=1
            )
            rows = self.op("MatMul", self.op("Relu", rows), self.weights(x.channels, 12).T)
            gate = self.op("Reshape", self.op("Sigmoid", rows), [-1, x.channels, 1, 1])
        else:
            narrow = self.unit(Map(pooled, x.channels), side=1)
            gate = self.activation(self.conv(narrow, x.channels, 1), "hard sigmoid")
        return Map(self.op("Mul", *self.pick((x, gate), (gate, x))), x.channels, x.stride)

    def pyramid(self, x):
        top = self.unit(self.downsample(x), x.channels)
        if self.pick(True, False, False):
            side, pads = self.pick((2, 0), (4, 1))
            filters = self.weights(x.channels, x.channels, side, side)
            name = self.op("ConvTranspose", top, filters, strides=[2, 2], pads=[pads] * 4)
            larger = self.activation(self.norm(Map(name, x.channels, x.stride)))
        else:
            larger = self.upsample(top)
        if self.pick(True, False):
            return self.unit(self.concat(larger, x))
        return self.same("Add", self.conv(x, x.channels), larger)

    def attention(self, x):
        heads, depth, width = self.pick(1, 2), 8, self.pick(8, 16)
        qkv = self.conv(x, heads * (2 * depth + width), 1)
        rows = self.op("Reshape", qkv, self.shape(x, "n", heads, 2 * depth + width, "t"))
        bounds = (0, depth), (depth, 2 * depth), (2 * depth, FAR)
        q, k, v = (self.op("Slice", rows, [start], [end], [2]) for start, end in bounds)
        swapped = {"perm": [0, 1, 3, 2]}
        if self.pick(True, False):
            logits = self.op("MatMul", self.op("Transpose", self.op("Mul", q, 0.35), **swapped), k)
        else:
            logits = self.op("Div", self.op("MatMul", self.op("Transpose", q, **swapped), k), 2.8)
        shares = self.op("Softmax", logits, axis=3)
        if self.pick(True, False):
            mixed = self.op("MatMul", v, self.op("Transpose", shares, **swapped))
        else:
            mixed = self.op("MatMul", shares, self.op("Transpose", v, **swapped))
            mixed = self.op("Transpose", mixed, **swapped)
        shape = self.shape(x, "n", heads * width, "h", "w")
        result, values = (
            Map(self.op("Reshape", m, shape), heads * width, x.stride) for m in (mixed, v)
        )
        return self.same("Add", result, self.conv(values, values.channels, 3, 1, values.channels))

    def foreign(self, x):
        """A node that the chain lacks, beside a path that it has."""
        y = self.unit(x, x.channels)
        other = self.pick(
            lambda: self.same("Elu", y),
            lambda: self.same("Slice", y, [-1], [-FAR], [3], [-1]),
            lambda: self.same("Softsign", y),
            lambda: self.same(
                "Pad", self.same("Slice", y, [1], [FAR], [2]), [0, 0, 0, 0, 0, 0, 1, 0]
            ),
        )()
        return self.unit(self.pick(self.concat, lambda *both: self.same("Mul", *both))(other, y))


def _relu6_gate(op, x):
    return op("Clip", op("Add", x, 3.0), 0.0, 6.0)


def _gelu_by_erf(op, x):
    return op("Mul", op("Mul", x, op("Add", op("Erf", op("Div", x, 2**0.5)), 1.0)), 0.5)


def _gelu_by_tanh(op, x):
    cubic = op("Add", x, op("Mul", 0.044715, op("Mul", x, op("Mul", x, x))))
    return op("Mul", op("Mul", 0.5, x), op("Add", 1.0, op("Tanh", op("Mul", cubic, 0.7978846))))


# Each with the first opset that has its nodes.
ACTIVATIONS = {
    "relu": (11, lambda op, x: op("Relu", x)),
    "relu by max": (11, lambda op, x: op("Max", x, 0.0)),
    "relu6": (11, lambda op, x: op("Clip", x, 0.0, 6.0)),
    "scaled relu": (11, lambda op, x: op("Add", op("Mul", [-0.8], op("Relu", x)), [0.3])),
    "leaky": (11, lambda op, x: op("LeakyRelu", x, alpha=0.1)),
    "leaky by max": (11, lambda op, x: op("Max", x, op("Mul", x, 0.2))),
    "prelu": (11, lambda op, x: op("PRelu", x, [0.25])),
    "sigmoid": (11, lambda op, x: op("Sigmoid", x)),
    "tanh": (11, lambda op, x: op("Tanh", x)),
    "silu": (11, lambda op, x: op("Mul", x, op("Sigmoid", x))),
    "hard sigmoid": (11, lambda op, x: op("HardSigmoid", x, alpha=1 / 6)),
    "hard sigmoid by clip": (11, lambda op, x: op("Div", _relu6_gate(op, x), 6.0)),
    "hard swish": (14, lambda op, x: op("HardSwish", x)),
    "hard swish by gate": (11, lambda op, x: op("Mul", op("HardSigmoid", x, alpha=1 / 6), x)),
    "hard swish by clip": (11, lambda op, x: op("Div", op("Mul", x, _relu6_gate(op, x)), 6.0)),
    "mish": (18, lambda op, x: op("Mish", x)),
    "mish by parts": (11, lambda op, x: op("Mul", x, op("Tanh", op("Softplus", x)))),
    "gelu": (20, lambda op, x: op("Gelu", x)),
    "gelu of tanh": (20, lambda op, x: op("Gelu", x, approximate="tanh")),
    "gelu by erf": (11, _gelu_by_erf),
    "gelu by tanh": (11, _gelu_by_tanh),
}  # fmt: skip
BLOCKS = (
    *("odd_conv", "residual", "c2f", "c3", "crossing", "shuffles"),
    *("spp", "excitation", "pyramid", "attention"),
)


def random_network(seed, blocks=BLOCKS, count=4, **shape):
    network = Network(seed, (11, 13, 17, 18, 20)[seed % 5])
    stem = network.pick(network.focus, lambda x: network.unit(x, stride=2, side=3))
    x, outputs = network.downsample(stem(network.input)), []
    for _ in range(count):
        x = getattr(network, network.pick(*blocks))(x)
        outputs += network.pick([], [], [network.conv(x)])
    return network.model(*outputs, network.conv(x), **shape)

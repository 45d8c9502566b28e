"""Seeded DETR-like networks, in the spellings of their exporters."""

from dataclasses import dataclass, replace

from tests.support.random_networks import Map, Network

LAYOUTS = ("batch first", "sequence first", "rows")
NORMS = ("op", "spelled out", "two differences", "rms", "rms by reciprocal")


@dataclass(frozen=True)
class Tokens(Map):
    count: int = 0


class Transformer(Network):
    """Its input is [batch, 3, SIDE, SIDE]. Tokens are [B, N, C] between the blocks."""

    SIDE = 16

    def __init__(self, seed, opset=17):
        super().__init__(seed, opset)
        self.batch = self.op("Gather", self.op("Shape", self.input), [0])

    def reshape(self, x, *lengths):
        """`b` is the batch, and a pair is a multiple of it."""
        parts = (
            self.batch
            if n == "b"
            else self.op("Mul", self.batch, [n[1]])
            if isinstance(n, tuple)
            else [n]
            for n in lengths
        )
        return self.op("Reshape", x, self.op("Concat", *parts, axis=0))

    def turn(self, x, *order):
        return self.op("Transpose", x, perm=order)

    def apply(self, op, x, *inputs, **attrs):
        return replace(x, name=self.op(op, x, *inputs, **attrs))

    def flatten(self, x):
        count = (self.SIDE // x.stride) ** 2
        if self.pick(True, False):
            name = self.turn(self.reshape(x, "b", x.channels, count), 0, 2, 1)
        else:
            name = self.reshape(self.turn(x, 0, 2, 3, 1), "b", count, x.channels)
        return Tokens(name, x.channels, x.stride, count)

    def unflatten(self, x):
        side = self.SIDE // x.stride
        return Map(
            self.reshape(self.turn(x, 0, 2, 1), "b", x.channels, side, side), x.channels, x.stride
        )

    def levels(self, *maps):
        parts = list(map(self.flatten, maps))
        name = self.op("Concat", *parts, axis=self.pick(1, -2))
        return Tokens(name, maps[0].channels, count=sum(part.count for part in parts))

    def dense(self, x, channels, is_matrix=False):
        matrix, bias = self.weights(channels, x.channels), 0.2 * self.weights(channels)
        if is_matrix:
            name = self.op("Gemm", x, matrix, bias, transB=1)
        else:
            name = self.op("Add", bias, self.op("MatMul", x, matrix.T))
        return replace(x, name=name, channels=channels)

    def table(self, x):
        if self.pick(True, False):
            return self.apply("Add", x, self.random.standard_normal((1, x.count, x.channels)))
        return self.apply("Mul", x, self.random.uniform(0.5, 1.5, (x.count, 1)))

    def mean(self, x, axis):
        if self.opset < 18:
            return self.op("ReduceMean", x, axes=[axis])
        return self.op("ReduceMean", x, [axis])

    def layer_norm(self, x, spelling=None, axis=-1):
        spelling = spelling or self.pick(*NORMS[self.opset < 17 :])
        shape, op = (x.channels, *[1] * (2 if axis == 1 else 0)), self.op
        gain, bias = self.random.uniform(0.7, 1.3, shape), 0.2 * self.weights(*shape)
        epsilon = self.pick(1e-5, 0.1)
        if spelling == "op":
            return self.apply("LayerNormalization", x, gain, bias, epsilon=epsilon)
        y = other = x if spelling.startswith("rms") else op("Sub", x, mean := self.mean(x, axis))
        if spelling == "two differences":
            other = op("Sub", x, mean)
        squares = op("Pow", other, 2.0) if self.pick(True, False) else op("Mul", other, other)
        root = op("Sqrt", op("Add", self.mean(squares, axis), epsilon))
        if spelling == "rms by reciprocal":
            y = op(
                "Mul", y, op("Div", 1.0, root) if self.pick(True, False) else op("Reciprocal", root)
            )
        else:
            y = op("Div", y, root)
        return replace(x, name=op("Add", op("Mul", y, gain), bias))

    def map_norm(self, x):
        if self.pick(True, False):
            return self.layer_norm(x, "two differences", axis=1)
        last = self.layer_norm(self.same("Transpose", x, perm=[0, 2, 3, 1]))
        return self.same("Transpose", last, perm=[0, 3, 1, 2])

    def attend(self, x, keys, values, layout=None, heads=None, depth=None):
        layout, heads = layout or self.pick(*LAYOUTS), heads or self.pick(1, 2, 3)
        depth = depth or self.pick(16, 16, 12)
        width, is_turned = heads * depth, layout == "sequence first"

        def by_head(tokens):
            if is_turned:
                made = self.dense(self.apply("Transpose", tokens, perm=[1, 0, 2]), width)
                return self.turn(self.reshape(made, tokens.count, ("b", heads), depth), 1, 0, 2)
            if layout == "rows":
                tokens = replace(tokens, name=self.reshape(tokens, -1, tokens.channels))
            made = self.dense(tokens, width, layout == "rows")
            return self.turn(self.reshape(made, "b", tokens.count, heads, depth), 0, 2, 1, 3)

        q, k, v = map(by_head, (x, keys, values))
        k = self.turn(k, *((0, 2, 1) if is_turned else (0, 1, 3, 2)))
        logits = self.op("MatMul", self.op("Mul", q, depth**-0.5), k)
        mixed = self.op("MatMul", self.op("Softmax", logits, axis=-1), v)
        mixed = self.turn(mixed, *((1, 0, 2) if is_turned else (0, 2, 1, 3)))
        if layout == "batch first":
            return self.dense(
                replace(x, name=self.reshape(mixed, "b", x.count, width), channels=width),
                x.channels,
            )
        rows = replace(x, name=self.reshape(mixed, ("b", x.count), width), channels=width)
        rows = self.dense(rows, x.channels, is_matrix=True)
        if is_turned:
            return replace(x, name=self.turn(self.reshape(rows, x.count, "b", -1), 1, 0, 2))
        return replace(x, name=self.reshape(rows, "b", x.count, -1))

    def layer(self, x, memory=None, **attention):
        placed = self.table(x)
        attended = self.attend(placed, memory or placed, memory or x, **attention)
        x = self.layer_norm(self.apply("Add", x, attended))
        hidden = self.dense(x, self.pick(24, 37))
        hidden = replace(hidden, name=self.activation(hidden).name)
        return self.layer_norm(self.apply("Add", x, self.dense(hidden, x.channels)))

    def finished(self, x, batch):
        """The result is a map, whose spread the tests know how to take."""
        result = self.conv(self.unflatten(self.dense(x, 16)), side=1)
        return self.model(result, shape=(batch, 3, self.SIDE, self.SIDE))


def random_transformer(seed, batch, opset=17, **attention):
    """An encoder on the top level, and a decoder that attends to both levels."""
    net = Transformer(seed, opset)
    width = net.pick(16, 32, 21)
    low = net.map_norm(net.conv(net.input, width, 3, 2))
    top = net.unflatten(net.layer(net.flatten(net.conv(low, width, 3, 2)), **attention))
    queries = net.flatten(net.conv(top, width, 3))
    return net.finished(net.layer(queries, net.levels(low, top), **attention), batch)

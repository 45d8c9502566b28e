"""Small detectors that can be written for any batch and size, with the same weights each time.

Their constants are folded, as in a simplified export.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

STRIDES, WIDTH, CLASSES = (4, 8), 8, 3


class Net:
    """net.Add(x, 1.0) appends a node and returns its output. Numbers and arrays become weights."""

    def __init__(self, batch, height, width):
        self.batch, self.height, self.width = batch, height, width
        self.nodes, self.weights, self.rng = [], [], np.random.default_rng(0)

    def __getattr__(self, op):
        def add(*inputs, outputs=1, **attrs):
            names = [f"{op}_{len(self.nodes)}_{n}" for n in range(outputs)]
            inputs = [x if isinstance(x, str) else self.weight(x) for x in inputs]
            self.nodes.append(helper.make_node(op, inputs, names, names[0][:-2], **attrs))
            return names if outputs > 1 else names[0]

        return add

    def weight(self, content):
        array = np.asarray(content)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def conv(self, x, inner, outer, side=1, stride=1):
        weights = self.rng.normal(0, 1 / side / inner**0.5, (outer, inner, side, side))
        return self.Conv(x, weights, pads=[side // 2] * 4, strides=[stride] * 2)

    def cut(self, x, axis, start, end):
        return self.Slice(x, [start], [end], [axis])

    def levels(self, middle=lambda net, x, rows, columns: x):
        """Each one's maps, stride, rows and columns. `middle` works on the coarser one."""
        fine = self.conv(self.Tanh(self.conv("images", 3, WIDTH, 3, 2)), WIDTH, WIDTH, 3, 2)
        sizes = [(-(-self.height // n), -(-self.width // n)) for n in STRIDES]
        coarse = middle(self, self.conv(fine, WIDTH, WIDTH, 3, 2), *sizes[1])
        fine = self.Add(fine, self.Resize(coarse, "", "", [self.batch, WIDTH, *sizes[0]]))
        return [(x, n, *size) for x, n, size in zip((fine, coarse), STRIDES, sizes, strict=True)]

    def rows(self, levels, columns):
        """[B, cells, columns], and each cell's x, y and stride."""
        flat = [
            self.Reshape(self.conv(x, WIDTH, columns), [self.batch, columns, high * wide])
            for x, _, high, wide in levels
        ]
        cells = [(x, y, n) for _, n, *size in levels for y, x in np.ndindex(*size)]
        return self.Transpose(self.Concat(*flat, axis=2), perm=[0, 2, 1]), np.array(cells, float)

    def model(self, *outputs):
        shape = [self.batch, 3, self.height, self.width]
        image = helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, shape)
        names = [f"y{n}" for n in range(len(outputs))]
        self.nodes += [
            helper.make_node("Identity", [x], [y]) for x, y in zip(outputs, names, strict=True)
        ]
        results = [onnx.ValueInfoProto(name=name) for name in names]
        graph = helper.make_graph(self.nodes, "graph", [image], results, self.weights)
        opsets = [helper.make_opsetid("", 17)]
        return onnx.shape_inference.infer_shapes(
            helper.make_model(graph, opset_imports=opsets, ir_version=8)
        )


def attention(net, x, rows, columns, areas=1):
    tokens = net.Transpose(net.Reshape(x, [net.batch, WIDTH, -1]), perm=[0, 2, 1])
    tokens = net.Reshape(tokens, [net.batch * areas, rows * columns // areas, WIDTH])
    shares = net.Softmax(net.MatMul(tokens, net.Transpose(tokens, perm=[0, 2, 1])))
    mixed = net.Reshape(net.MatMul(shares, tokens), [net.batch, rows, columns, WIDTH])
    return net.Add(x, net.Transpose(mixed, perm=[0, 3, 1, 2]))


def shuffle_and_squeeze(net, x, rows, columns):
    pairs = net.Transpose(
        net.Reshape(x, [net.batch * WIDTH // 2, 2, rows * columns]), perm=[1, 0, 2]
    )
    pairs = net.Reshape(pairs, [2, net.batch, WIDTH // 2, rows, columns])
    x = net.Concat(net.Gather(pairs, 1), net.Gather(pairs, 0), axis=1)
    gates = net.Sigmoid(net.AveragePool(x, kernel_shape=[rows, columns]))
    return net.Mul(x, net.Expand(gates, [net.batch, WIDTH, rows, columns]))


def decoded(net, *middle):
    """Corners and scores, as YOLOv8 has them."""
    rows, cells = net.rows(net.levels(*middle), 4 + CLASSES)
    before, after = (net.Sigmoid(net.cut(rows, 2, n, n + 2)) for n in (0, 2))
    centres = cells[None, :, :2] + 0.5
    corners = net.Concat(net.Sub(centres, before), net.Add(centres, after), axis=2)
    return net.Mul(corners, cells[:, 2:]), net.Sigmoid(net.cut(rows, 2, 4, 4 + CLASSES))


def yolo11(net):
    return net.model(net.Concat(*decoded(net, attention), axis=2))


def yolo12(net):
    return net.model(*decoded(net, lambda *given: attention(*given, areas=2)))


def mobile(net):
    return net.model(*decoded(net, shuffle_and_squeeze))


def normalized(net):
    corners, scores = decoded(net)
    return net.model(net.Div(corners, np.array([net.width, net.height] * 2, float)), scores)


def best_rows(net):
    corners, scores = decoded(net)
    best, places = net.TopK(net.Flatten(scores), [5], outputs=2)
    anchors = net.Expand(net.Unsqueeze(net.Div(places, CLASSES), [2]), [net.batch, 5, 4])
    return net.model(net.GatherElements(corners, anchors, axis=1), best, net.Mod(places, CLASSES))


def yolov5(net):
    flat = []
    for x, stride, rows, columns in net.levels():
        maps = net.Reshape(net.conv(x, WIDTH, 2 * 6), [net.batch, 2, 6, rows, columns])
        maps = net.Sigmoid(net.Transpose(maps, perm=[0, 1, 3, 4, 2]))
        centres, sides, rest = net.Split(maps, [2, 2, 2], axis=4, outputs=3)
        shape = 1, 2, rows, columns, 2
        grid = np.broadcast_to(np.stack(np.indices((rows, columns))[::-1], -1) - 0.5, shape)
        anchors = np.broadcast_to(np.reshape([3.0, 5, 7, 2], (2, 1, 1, 2)) * stride, shape)
        centres = net.Mul(net.Add(net.Mul(centres, 2.0), grid), float(stride))
        boxes = net.Concat(centres, net.Mul(sides, anchors), rest, axis=4)
        flat.append(net.Reshape(boxes, [net.batch, 2 * rows * columns, 6]))
    return net.model(net.Concat(*flat, axis=1))


def yolox(net):
    """With Focus, and a decoding that assigns to slices."""
    ends = [net.height, net.width]
    parts = [net.Slice("images", start, ends, [2, 3], [2, 2]) for start in np.ndindex(2, 2)]
    maps = net.conv(net.Concat(*parts, axis=1), 12, WIDTH, 3, 2)
    rows, cells = net.rows([(maps, 4, net.height // 4, net.width // 4)], 6)
    centres = net.Mul(net.Add(net.cut(rows, 2, 0, 2), cells[:, :2]), cells[:, 2:])
    places = np.stack(np.indices((net.batch, len(cells), 2)), -1)
    return net.model(net.ScatterND(rows, places, centres))


def ssd(net):
    """Its priors are shares of the size, with a fixed step."""
    rows, cells = net.rows(net.levels(), 4)
    size = np.array([net.width, net.height])
    centres, sides = (cells[:, :2] + 0.5) * cells[:, 2:] / size, 3 * cells[:, 2:] / size
    moved = net.Add(net.Mul(net.Mul(net.cut(rows, 2, 0, 2), 0.1), sides), centres)
    return net.model(net.Concat(moved, net.Mul(net.Exp(net.cut(rows, 2, 2, 4)), sides), axis=2))


def centernet(net):
    """The peaks' places come from their indices."""
    x, _, rows, columns = net.levels()[0]
    heat = net.Reshape(net.conv(x, WIDTH, CLASSES), [net.batch, -1])
    best, places = net.TopK(heat, [5], outputs=2)
    cells = net.Mod(places, rows * columns)
    classes = net.Div(places, rows * columns)
    return net.model(best, classes, net.Div(cells, columns), net.Mod(cells, columns))


FAMILIES = [yolo11, yolo12, mobile, normalized, best_rows, yolov5, yolox, ssd, centernet]

"""Multi-scale deformable attention, as the exporters spell it."""

import numpy as np

from tests.support.graphs import parse

QUERIES, DEPTH = 5, 8


def _numbers(name, *values):
    return f"{name} = Constant<value=int64[{len(values)}]{{{', '.join(map(str, values))}}}>()\n"


def attention(spelling, sizes, points, heads=2, batch=2, is_open=False, order=None, sampling=""):
    """A model and its input. "split" turns the values once; "stack" turns each level by itself.

    The levels lie in the values in `order`.
    """
    areas, total = [h * w for h, w in sizes], sum(points)
    order, b = list(order or range(len(sizes))), "batch" if is_open else batch
    text = "".join(_numbers(f"n{n}", n) for n in range(4)) + _numbers("heads", heads)
    text += "shape = Shape(x) images = Gather(shape, n0) maps = Mul(images, heads)\n"
    text += _numbers("unfolded", 0, 0, heads, DEPTH)
    text += "dense = MatMul(x, projection) values = Reshape(dense, unfolded)\n"
    text += _numbers("planar", -1, DEPTH, sum(areas))
    text += "turned = Transpose<perm=[0,2,3,1]>(values) planes = Reshape(turned, planar)\n"
    text += _numbers("folded", -1, QUERIES, total, 2)
    text += "by_head = Transpose<perm=[0,2,1,3,4]>(grid) grids = Reshape(by_head, folded)\n"
    for i, size in enumerate(sizes):
        start = sum(areas[level] for level in order[: order.index(i)])
        text += _numbers(f"from{i}", start) + _numbers(f"to{i}", start + areas[i])
        text += _numbers(f"first{i}", sum(points[:i])) + _numbers(f"last{i}", sum(points[: i + 1]))
        text += _numbers(f"size{i}", DEPTH, *size) + f"target{i} = Concat<axis=0>(maps, size{i})\n"
        if spelling == "split":
            text += f"level{i} = Slice(planes, from{i}, to{i}, n2)\n"
        else:
            text += f"rows{i} = Slice(dense, from{i}, to{i}, n1)\n"
            text += f"level{i} = Transpose<perm=[0,2,1]>(rows{i})\n"
        text += f"""map{i} = Reshape(level{i}, target{i})
            at{i} = Slice(grids, first{i}, last{i}, n2)
            split{i} = GridSample{sampling}(map{i}, at{i}) stack{i} = Unsqueeze(split{i}, n3)\n"""
    parts = ", ".join(f"{spelling}{i}" for i in range(len(sizes)))
    text += _numbers("flat", 0, 0, 0, -1) + _numbers("shared", -1, 1, QUERIES, total)
    text += _numbers("channels", -1, heads * DEPTH, QUERIES)
    text += f"""joined = Concat<axis=3>({parts}) samples = Reshape(joined, flat)
        shares = Softmax(logits) moved = Transpose<perm=[0,2,1,3]>(shares)
        weights = Reshape(moved, shared) weighted = Mul(weights, samples)
        sums = ReduceSum<keepdims=0>(weighted, n3) wide = Reshape(sums, channels)
        last = Transpose<perm=[0,2,1]>(wide) y = MatMul(last, projection)"""
    rng, width = np.random.default_rng(0), heads * DEPTH
    shapes = {
        "x": (sum(areas), width),
        "grid": (QUERIES, heads, total, 2),
        "logits": (QUERIES, heads, total),
    }
    inputs = ", ".join(f"float[{b},{str(list(shape))[1:]} {name}" for name, shape in shapes.items())
    model = parse(
        f"({inputs}) => (float[{b},{QUERIES},{width}] y) {{ {text} }}",
        projection=rng.normal(0, 0.3, (width, width)),
    )
    return model, {n: rng.uniform(-1.2, 1.2, (batch, *s)).astype("f4") for n, s in shapes.items()}

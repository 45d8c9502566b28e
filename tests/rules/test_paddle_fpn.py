"""Paddle's feature pyramid: its custom node, and its level formula in plain operators."""

import numpy as np
import pytest

import trtsurgeon
from tests.support.foreign import FLOAT, INT, vendor_model
from tests.support.graphs import Surgery, f32, parse

LEVELS = {"min_level": 2, "max_level": 5, "refer_level": 4, "refer_scale": 224}
NUMBERS = range(2, 6)


def distribute(feed, **attrs):
    names = ["rois", "counts"][: len(feed)]
    outputs = {f"{name}{k}": FLOAT if name == "rois" else INT for name in names for k in NUMBERS}
    return vendor_model(
        "DistributeFpnProposals", feed, outputs | {"restore": INT}, **LEVELS, **attrs
    )


def squares_around_the_boundaries(pixel_offset):
    near = f32([112, 224, 448]).view(np.int32)[:, None] + np.arange(-40, 41, dtype=np.int32)
    return (near.view(np.float32).reshape(-1, 1) - pixel_offset) * f32([0, 0, 1, 1])


@pytest.mark.parametrize(
    ("offset", "lowest", "restore"),
    [(0, [50, 111, 50], [5, 0, 3, 4, 1, 2]), (1, [50, 50], [5, 0, 2, 4, 3, 1])],
)
def test_the_node_with_counts_per_image(offset, lowest, restore):
    sides = f32([448, 50, 112, 224, 111, 50])
    feed = {"rois": sides[:, None] * f32([0, 0, 1, 1]), "per_image": np.int32([2, 4])}
    found = Surgery(distribute(feed, pixel_offset=offset)).run(feed)
    assert found["rois2"][:, 2].tolist() == lowest
    counts = [found[f"counts{k}"].tolist() for k in NUMBERS]
    assert counts == [[1, 2 - offset], [0, 1 + offset], [0, 1], [1, 0]]
    assert found["restore"].tolist() == [[row] for row in restore]
    assert trtsurgeon.build(runtime="rtx").plugins["SurgeonDistributeFpnProposals"] == 1


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("offset", [0, 1])
def test_the_node_follows_paddles_formula_to_the_last_float(offset, static):
    flipped = f32([[300, 0, 0, 300], [300, 300, 0, 0]])
    rois = np.random.default_rng(0).permutation([*squares_around_the_boundaries(offset), *flipped])
    width, height = (rois[:, 2:] - rois[:, :2]).T
    area = np.where((width < 0) | (height < 0), 0, (width + offset) * (height + offset))
    logarithm = f32(np.log2(np.float64(np.sqrt(area) / 224 + f32(1e-6))))
    levels = np.floor(logarithm + 4).clip(2, 5)

    found = Surgery(distribute({"rois": rois}, pixel_offset=offset), static=static).run(
        {"rois": rois}
    )
    parts = [rois[levels == k] for k in NUMBERS]
    for k, part in zip(NUMBERS, parts, strict=True):
        np.testing.assert_array_equal(found[f"rois{k}"][: len(part) if static else None], part)
    np.testing.assert_array_equal(np.vstack(parts)[found["restore"][:, 0]], rois)


FORMULA = """
    x1, y1, x2, y2 = Split<axis=1>(rois)  w = Sub(x2, x1)  h = Sub(y2, y1)
    width = Add(w, one)  height = Add(h, one)  area = Mul(width, height)  side = Sqrt(area)
    ratio = Div(side, refer)  safe = Add(ratio, epsilon)  ln = Log(safe)  log2 = Div(ln, ln2)
    exact = Add(log2, k4)  whole = Floor(exact)  clipped = Clip(whole, k2, k5)
    level = Squeeze(clipped, axis1)"""
BRANCH = """
    is{k} = Equal(level, k{k})  at{k} = NonZero(is{k})  rows{k} = Squeeze(at{k}, axis0)
    rois{k} = Gather(rois, rows{k})  images{k} = Gather(images, rows{k})"""
POOL = """
    pooled{k} = RoiAlign<output_height=2, output_width=2, spatial_scale={scale}>(p{k}, rois{k}, images{k})"""
SCATTERED = "".join(
    f" to{k} = Transpose(at{k})  out{k} = ScatterND(out{k - 1}, to{k}, pooled{k})" for k in NUMBERS
)
SORTED = """
    pooled = Concat<axis=0>(pooled2, pooled3, pooled4, pooled5)
    rows = Concat<axis=0>(rows2, rows3, rows4, rows5)  count = Shape(rows)
    ordered, restore = TopK<largest=0>(rows, count)  out5 = Gather(pooled, restore)"""


def pooler(merge):
    """A pooler with the operators that older Paddle2ONNX wrote for the levels, and its input."""
    rng = np.random.default_rng(0)
    rois = rng.permutation(squares_around_the_boundaries(1))
    feed = {f"p{k}": f32(rng.random((2, 1, 512 >> k, 512 >> k))) for k in NUMBERS}
    feed |= {"rois": rois, "images": rng.integers(0, 2, len(rois))}
    inputs = ", ".join(
        f"{'int64' if name == 'images' else 'float'}{list(array.shape)} {name}"
        for name, array in feed.items()
    )
    branches = "".join((BRANCH + POOL).format(k=k, scale=2.0**-k) for k in NUMBERS)
    model = parse(
        f"({inputs}) => (float[N,1,2,2] out5) {{ {FORMULA} {branches} {merge} }}",
        **{
            "one": 1.0,
            "refer": 224.0,
            "epsilon": 1e-6,
            "ln2": np.log(2),
            "axis0": [0],
            "axis1": [1],
        },
        **{f"k{k}": float(k) for k in NUMBERS},
        out1=np.zeros((len(rois), 1, 2, 2)),
    )
    return model, feed


def test_a_pooler_with_paddles_formula():
    model, feed = pooler(SCATTERED)
    surgery = Surgery(model, static=True)
    assert surgery.plugins == {"PyramidRoiAlign": 1}
    surgery.check(feed)


def test_a_pooler_that_sorts_its_rows_back_is_distributed():
    """It drops a box that has no level, where the pyramid op would give zeros."""
    model, feed = pooler(SORTED)
    surgery = Surgery(model)
    assert (surgery.plugins["DistributeFpnProposals"], surgery.plugins["RoiAlign"]) == (1, 4)
    surgery.check(feed)
    feed["rois"][0] = [9, 0, 0, 9]
    assert len(surgery.check(feed)["out5"]) == len(feed["rois"]) - 1
    assert trtsurgeon.build(runtime="rtx").plugins
    with pytest.raises(trtsurgeon.BadInput, match="Node 'ordered' cannot run on padded rows"):
        Surgery(model, static=True)

"""Inputs and shapes as people save and type them."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polygraphy.json import to_json

import trtsurgeon
from tests.support.graphs import f32, parse
from trtsurgeon import ops
from trtsurgeon.inputs.input_files import read_inputs
from trtsurgeon.lowering.profiles import checked_shapes, make_profiles
from trtsurgeon.pipeline import Preparation
from trtsurgeon.runtime.tensors import Profile

ROWS = f32([[1, 2], [3, 4]])


def inputs_of(declarations):
    model = parse(f"({declarations}) => (float y) {{ y = Constant<value_float=1.0>() }}")
    return ops.open_model(model, Path()).graph.inputs


ONE, TWO = inputs_of('float[N,2] "é:0"'), inputs_of('float[N,2] "é:0", int64[M] ids')


def saved(save, *args, **arrays):
    file = io.BytesIO()
    save(file, *args, **arrays)
    return file.getvalue()


def read(content, inputs=ONE):
    Path("inputs").write_bytes(content)
    return read_inputs(Path("inputs"), inputs)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", [to_json([{"é:0": ROWS}]), '{\n"é:0": [[1, 2], [3, 4]]\n}'])
def test_json_in_any_encoding_with_windows_line_ends(text, encoding):
    (feed,) = read(text.replace("\n", "\r\n").encode(encoding))
    np.testing.assert_array_equal(feed["é:0"], ROWS, strict=True)


@pytest.mark.parametrize("array", [np.float64(ROWS), ROWS.astype(">f4"), np.asfortranarray(ROWS)])
def test_any_width_and_order_of_floats(array):
    (feed,) = read(saved(np.save, array))
    np.testing.assert_array_equal(feed["é:0"], ROWS, strict=True)
    assert feed["é:0"].flags.c_contiguous


def torch_checkpoint(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("inputs/data.pkl", b"\x80\x02")


def oversized(file):
    header = {"descr": "<f4", "fortran_order": False, "shape": (2**55, 2)}
    np.lib.format.write_array_header_1_0(file, header)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no inputs"),
        (b'{\n"x": [1,]}', "as JSON it fails at line 2"),
        (b"[" * 100_000, "not a readable"),
        (saved(np.save, np.array([{}])), "not a readable"),
        (saved(torch_checkpoint), "written by torch.save"),
        (saved(oversized), "do not fit in memory"),
        (b"[]", "holds no inputs"),
        (json.dumps({"é:0": [[1, 2], [3]]}).encode(), r"differ in length. The model takes \?x2"),
        (json.dumps({"é:0": [["1", "2"]]}).encode(), "holds text or nulls"),
        (saved(np.save, np.uint8(ROWS)), "is uint8"),
        (saved(np.save, np.float64(ROWS) * 1e300), "is float64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_used_is_named(content, message):
    with pytest.raises(trtsurgeon.BadInput, match=message):
        read(content)


def test_listed_numbers_take_the_models_type_if_nothing_is_lost():
    (feed,) = read(json.dumps({"é:0": [1, 2], "ids": [3.0]}).encode(), TWO)
    assert {name: (a.dtype.name, a.tolist()) for name, a in feed.items()} == {
        "é:0": ("float32", [[1, 2]]),
        "ids": ("int64", [3]),
    }
    with pytest.raises(trtsurgeon.BadInput, match="does not fit the model's int64"):
        read(json.dumps({"é:0": [1, 2], "ids": [3.5]}).encode(), TWO)


def test_an_input_that_is_no_tensor():
    with pytest.raises(trtsurgeon.BadInput, match="'x' is not a tensor"):
        read(saved(np.save, ROWS), inputs_of("seq(float) x"))


def test_an_archive_with_any_one_byte_damaged_is_refused_or_read_right():
    whole, refused = saved(np.savez_compressed, ROWS), 0
    for place in range(len(whole)):
        try:
            (feed,) = read(whole[:place] + bytes([whole[place] ^ 0x41]) + whole[place + 1 :])
        except trtsurgeon.BadInput:
            refused += 1
        else:
            np.testing.assert_array_equal(feed["é:0"], ROWS)
    assert refused > len(whole) // 2


@pytest.mark.parametrize(
    "typed",
    [
        "é:0:5x2,ids:7",
        "é:0:5X2, ids:7,",
        "é:0:5,2,ids:7",
        "'é:0':5 x 2,'ids':7",
        "é:0:5\N{MULTIPLICATION SIGN}2,ids:7",
        "é:0:[5,2] ids:[7]",
        "é:0: (5, 2), ids: (7,)",
        ["é:0:5x2", "ids:7", "ids:7"],
    ],
)
def test_typed_shapes(typed):
    assert checked_shapes(typed, "--shapes", TWO) == {"é:0": (5, 2), "ids": (7,)}


@pytest.mark.parametrize("typed", ["5x2", "5,2", " [5, 2]"])
def test_the_only_input_needs_no_name(typed):
    assert checked_shapes(typed, "--shapes", ONE) == {"é:0": (5, 2)}


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("5x2", "cannot read"),
        ("ids:-1", "cannot read"),
        ("ids:7.5", "cannot read"),
        ("ids:7,ids:8", "two shapes"),
        ("ids:4294967296", "outside 0 to"),
        ({"ids": [-1]}, "outside 0 to"),
    ],
)
def test_shapes_that_are_wrong_or_ambiguous(typed, message):
    with pytest.raises(trtsurgeon.BadInput, match=message):
        checked_shapes(typed, "--shapes", TWO)


def test_a_range_of_shapes_has_one_rank():
    with pytest.raises(trtsurgeon.BadInput, match="on every axis"):
        make_profiles(inputs_of("float[] x"), "x:1x2", None, "x:1x2x3")


@given(st.lists(st.sampled_from(["ids", ":", "7", "x", ",", " ", "[", "]", "'"])).map("".join))
def test_whatever_is_typed_is_refused_or_fits(text):
    try:
        shapes = checked_shapes(text, "--shapes", TWO)
    except trtsurgeon.BadInput as error:
        assert str(error).startswith("--shapes ")
    else:
        assert {name: len(lengths) for name, lengths in shapes.items()} in ({}, {"ids": 1})


@pytest.mark.parametrize(
    ("batch", "given", "expected"),
    [
        (1, None, [(1, 1, 1, 3), (1, 1080, 1920, 3), (1, 4096, 4096, 3)]),
        ("n", None, [(1, 1, 1, 3), (1, 1080, 1920, 3), (1, 4096, 4096, 3)]),
        (32, None, [(32, 1, 1, 3), (32, 1080, 1920, 3), (32, 1920, 1920, 3)]),
        ("n", "4x480x800x3", [(1, 1, 1, 3), (4, 480, 800, 3), (4, 640, 800, 3)]),
    ],
)
def test_frames_range_over_the_networks_size(batch, given, expected):
    inputs, preparation = (
        inputs_of(f"uint8[{batch},h,w,3] frames"),
        Preparation("x", 640, 640, "stretch"),
    )
    assert make_profiles(inputs, None, given, None, preparation) == {"frames": Profile(*expected)}

"""`compare --images`: photos as people have them become the tensors that the model wants."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

import trtsurgeon
from tests.cli.test_cli import cli
from tests.support.graphs import f32, parse, save
from trtsurgeon import ops
from trtsurgeon.heads.choices import Choices
from trtsurgeon.inputs.samples import image_samples
from trtsurgeon.pipeline.preparation import Preparation, fit
from trtsurgeon.sources.photos import find_images, read_image

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
GREY = PIXELS[..., 0]


def photo(name="a.png", pixels=PIXELS, **options):
    Path(name).parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(name, **options)
    return Path(name)


def model(inputs):
    return parse(f"({inputs}) => (float y) {{ y = Cast<to=1>(x) }}")


def samples(inputs, files, given=None, shapes=None, usual=None, **options):
    opened = ops.open_model(model(inputs), Path())
    return list(image_samples(opened, files, Choices(**options), given, shapes, usual or {}))


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (PIXELS, PIXELS),
        (GREY, np.dstack([GREY] * 3)),
        (GREY.astype(np.uint16) * 257, np.dstack([GREY] * 3)),
        (
            np.dstack([PIXELS, np.where(GREY > 99, 255, 0).astype(np.uint8)]),
            np.where(GREY[..., None] > 99, PIXELS, 255),
        ),
        (np.dstack([GREY, GREY * 0]), PIXELS * 0 + 255),
        (GREY > 99, np.dstack([(GREY > 99) * 255] * 3)),
    ],
    ids=["colour", "grey", "16-bit", "alpha", "grey and alpha", "1-bit"],
)
def test_kinds_of_pixel(stored, expected):
    np.testing.assert_array_equal(read_image(photo(pixels=stored)), expected)


@pytest.mark.parametrize(("mode", "name"), [("CMYK", "a.jpg"), ("P", "a.gif"), ("RGB", "a.webp")])
def test_other_colour_models(mode, name):
    Image.new("RGB", (8, 8), (204, 51, 0)).convert(mode).save(name)
    np.testing.assert_allclose(read_image(Path(name))[4, 4], [204, 51, 0], atol=3)


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, 1), (8, 3)])
def test_exif_rotation(orientation, turns):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    np.testing.assert_array_equal(
        read_image(photo(pixels=np.rot90(PIXELS, turns), exif=exif)), PIXELS
    )


@given(*[st.integers(1, 60)] * 4)
def test_a_letterbox_keeps_the_aspect_and_centres(a, b, height, width):
    canvas, _ = fit(np.full((b, a, 3), 255, np.uint8), Preparation("", height, width, "letterbox"))
    rows, columns = (np.flatnonzero((canvas[..., 0] == 255).any(axis)) for axis in (1, 0))
    assert canvas.shape == (height, width, 3)
    assert set(np.unique(canvas)) <= {114, 255}
    scale = min(width / a, height / b)
    for inside, side, whole in ((rows, b, height), (columns, a, width)):
        assert abs(len(inside) - side * scale) < 1
        assert inside[0] == (whole - len(inside)) // 2


@pytest.mark.parametrize(
    ("declared", "options", "expected"),
    [
        ("float[1,3,4,6]", {}, PIXELS.transpose(2, 0, 1)[None] / 255),
        ("float[3,H,W]", {"bgr": True}, PIXELS.transpose(2, 0, 1)[::-1] / 255),
        (
            "float[N,H,W,3]",
            {"mean": "0.1, 0.2, 0.3", "std": 0.5},
            (PIXELS[None] / 255 - [0.1, 0.2, 0.3]) * 2,
        ),
        (
            "float16[4,6,3]",
            {"mean": [1, 2, 3], "pixel_max": 255, "bgr": True},
            PIXELS[..., ::-1] - f32([1, 2, 3]),
        ),
        ("uint8[1,H,W,3]", {}, PIXELS[None]),
        ("uint8[1,1,4,6]", {}, np.rint(PIXELS @ [0.299, 0.587, 0.114])[None, None]),
    ],
)
def test_layouts_and_normalisation(declared, options, expected):
    (sample,) = samples(f"{declared} x", [photo()], **options)
    dtype = {"float": "float32"}.get(name := declared.partition("[")[0], name)
    assert (sample.feed["x"].shape, sample.feed["x"].dtype) == (expected.shape, dtype)
    np.testing.assert_allclose(sample.feed["x"], expected.astype(dtype), atol=1e-6)


def test_open_sizes_follow_the_flag_and_then_the_engine():
    usual = {"x": (2, 3, 8, 8)}
    assert samples("float[N,3,H,W] x", [photo()], usual=usual)[0].feed["x"].shape == usual["x"]
    (sample,) = samples("float[N,C,H,W] x", [photo()], shapes="x:1x3x5x7", usual=usual)
    assert sample.feed["x"].shape == (1, 3, 5, 7)


@pytest.mark.parametrize("declared", ["uint8[2,4,4,3] x", "uint8[4,4,3] x, uint8[4,4,3] z"])
def test_a_fixed_batch_is_filled_and_every_image_is_used(declared):
    files = [photo(f"{shade}.png", PIXELS * 0 + shade) for shade in (1, 2, 3)]
    batches = samples(declared, files)
    shades = [np.reshape(list(s.feed.values()), (2, -1))[:, 0].tolist() for s in batches]
    assert shades == [[1, 2], [3, 3]]
    assert [picture.title for picture in batches[1].pictures] == ["3.png", "3.png (again)"]


def test_a_size_and_a_mask_follow_the_image_unless_they_are_given():
    declared = "float[n,3,4,6] x, int64[n,2] orig_target_sizes, int64[n,4,6] pixel_mask"
    for arrays, size in ((None, [6, 4]), ({"orig_target_sizes": [[9, 9]] * 2}, [9, 9])):
        (sample,) = samples(declared, [photo()], arrays, "x:2x3x4x6")
        assert sample.feed["orig_target_sizes"].tolist() == [size] * 2
        np.testing.assert_array_equal(sample.feed["pixel_mask"], np.ones((2, 4, 6)))


def test_other_inputs_come_from_inputs():
    (sample,) = samples("float[1,3,4,6] x, float[1,2] size", [photo()], given={"size": [4.0, 6]})
    assert sample.feed["size"].tolist() == [[4, 6]]


def test_a_folder_as_people_have_it():
    for name in ("photos/B.JPG", "photos/a é.png"):
        photo(name)
    for name in ("photos/._B.JPG", "photos/labels.txt"):
        Path(name).write_text("no image")
    Path("photos/more.png").mkdir()
    save(model("float[1,3,8,8] x"))
    result = trtsurgeon.compare("model.onnx", "model.onnx", images="photos")
    assert [case.inputs for case in result.cases] == ["photos/B.JPG", "photos/a é.png"]
    assert [path.name for path in result.skipped_files] == ["._B.JPG", "labels.txt", "more.png"]
    assert find_images(Path("photos/B.JPG").rename("no suffix")) == ([Path("no suffix")], [])


@pytest.mark.parametrize(
    ("declared", "flags", "message"),
    [
        ("float[1,3,8,8] x", "--images empty", "holds no images"),
        ("float[1,3,8,8] x", "--images nowhere", "does not exist"),
        ("float[1,3,8,8] x", "--images model.onnx", "cannot be read as an image"),
        ("float[1,3,8,8] x", "--images short.png", "short.png cannot be read"),
        ("float[1,3,8,8] x", "--images deep.tif", "32 bits"),
        ("float[1,3,8,8] x", "--images a.png --mean 123,116,103", "--pixel-max 255"),
        ("float[1,3,8,8] x", "--images a.png --mean 0.1,0.2", "has 2 numbers"),
        ("float[1,3,8,8] x", "--images a.png --mean red", "cannot read"),
        ("float[1,3,8,8] x", "--images a.png --std 0", "above 0"),
        ("float[1,3,8,8] x", "--letterbox", "only applies with --images"),
        ("uint8[1,3,8,8] x", "--images a.png --std 0.5", "as they are"),
        ("int8[1,3,8,8] x", "--images a.png", "cannot hold pixels"),
        ("float[1,C,8,8] x", "--images a.png", "--shapes"),
        ("float[1,3,8,8] x, float[2] size", "--images a.png", "'size'. Give that with --inputs"),
    ],
)
def test_bad_input(declared, flags, message):
    save(model(declared))
    Path("short.png").write_bytes(photo().read_bytes()[:60])
    photo("deep.tif", f32(GREY))
    Path("empty").mkdir()
    assert message in cli(f"compare model.onnx model.onnx {flags}", 2)


@pytest.mark.filterwarnings("ignore")  # Pillow warns of the damage that it reads past
@given(
    st.sampled_from(["a.jpg", "a.png", "a.webp"]),
    st.integers(0, 120),
    st.binary(min_size=1, max_size=3),
)
def test_a_damaged_photo_is_read_or_refused(name, place, damage):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    content = photo(name, exif=exif).read_bytes()
    Path(name).write_bytes(content[:place] + damage + content[place + len(damage) :])
    try:
        assert read_image(Path(name)).shape[2:] == (3,)
    except trtsurgeon.BadInput as error:
        assert f"{name} cannot be read" in str(error)

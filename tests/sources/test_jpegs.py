"""The fast way through JPEGs gives what Pillow gives."""

from io import BytesIO

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from tests.support.families import frame
from trtsurgeon import BadInput
from trtsurgeon.sources.photos import decode_image


def encoded(kind="JPEG", mode="RGB", **options):
    content = BytesIO()
    Image.fromarray(frame(37, 50)).convert(mode).save(content, kind, **options)
    return content.getvalue()


@given(st.sampled_from(["RGB", "L", "CMYK"]), st.integers(0, 9), st.integers(0, 2), st.booleans())
def test_any_colours_and_orientation(mode, orientation, subsampling, progressive):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    tag = {"exif": exif} if orientation else {}
    jpeg = encoded(mode=mode, subsampling=subsampling, progressive=progressive, **tag)
    expected = ImageOps.exif_transpose(Image.open(BytesIO(jpeg))).convert("RGB")
    np.testing.assert_array_equal(decode_image(memoryview(jpeg)), expected)


@pytest.mark.parametrize("ending", [b"", b"\xff\xd9" + b"a video", b"\0" * 99 + b"\xff\xd9"])
def test_an_odd_ending_is_no_damage(ending):
    np.testing.assert_array_equal(decode_image(encoded()[:-2] + ending), decode_image(encoded()))


def test_lost_pixels_are():
    with pytest.raises(BadInput, match=r"a\.jpg cannot be read"):
        decode_image(encoded()[:-99], "a.jpg")


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_limit_on_pixels(kind):
    assert decode_image(encoded(kind), max_pixels=37 * 50).shape == (37, 50, 3)
    with pytest.raises(BadInput, match="50x37 has more than 1849 pixels"):
        decode_image(encoded(kind), max_pixels=37 * 50 - 1)

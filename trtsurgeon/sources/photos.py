"""Finding and reading photos, as people have them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from typing_extensions import Buffer

from trtsurgeon.errors import BadInput
from trtsurgeon.files import require_file
from trtsurgeon.pipeline.arrays import Array
from trtsurgeon.progress import log

_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM", "GIF", "AVIF", "JPEG2000")
# With some that cannot be read, so that those are refused and not passed over.
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".bmp", ".webp", ".tif", ".tiff"}
    | {".pbm", ".pgm", ".ppm", ".pnm", ".pfm", ".gif", ".avif", ".avifs", ".heic", ".heif", ".dng"}
    | {".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx"}
)
START_OF_JPEG, _END_OF_JPEG = b"\xff\xd8\xff", b"\xff\xd9"
_EXIF_OR_XMP, _START_OF_SCAN = 0xE1, 0xDA  # markers of a JPEG's segments
# Those of libjpeg's warnings that mean lost pixels. Cameras cause others with every photo.
_LOST_PIXELS = re.compile(r"premature end|bad \w+ code|instead of RST", re.IGNORECASE)


def find_images(path: Path) -> tuple[list[Path], list[Path]]:
    """The images at `path` in order of name, and what else the folder holds."""
    images: list[Path] = []
    others: list[Path] = []
    if not path.is_dir():
        require_file(path, "an image, or a folder of images")
        images.append(path)
    else:
        for file in sorted(path.iterdir()):
            (images if is_image(file) else others).append(file)
    if not images:
        raise BadInput(
            f"{path} holds no images. Name the folder that has the {', '.join(_FORMATS)} files."
        )
    check_images(images)
    return images, others


def is_image(path: Path) -> bool:
    """By its suffix, or else by its content, since browsers save photos under any name."""
    # macOS leaves a hidden ._photo.jpg, which is no image, beside each one that it copies.
    if path.name.startswith(".") or path.is_dir():
        return False
    if path.suffix.lower() in SUFFIXES:
        return True
    with suppress(BadInput):
        if path.is_file():  # opening a pipe would wait
            check_images([path])
            return True
    return False


def check_images(files: Iterable[Path]) -> None:
    """Read their headers, so that a bad one is met before the long work."""
    for file in files:
        with refusing(file), opened(file):
            pass


def read_image(path: Path) -> Array:
    """As `decode_image`, but a JPEG that is cut short is read as far as it goes, as in OpenCV."""
    with refusing(path):
        return _decoded(path.read_bytes(), partial(_warn_once, path.absolute()), math.inf)


def decode_image(content: Buffer, title: object = "This", max_pixels: float = math.inf) -> Array:
    """Upright, as uint8 RGB [H, W, 3], with anything transparent laid over white.

    `title` names it in the error for one that is damaged, or whose header shows it too large.
    """
    with refusing(title):
        return _decoded(bytes(content), None, max_pixels)


def as_rgb(image: Image.Image) -> Array:
    """What `decode_image` gives, of an image that is open already."""
    image = ImageOps.exif_transpose(image)
    if image.mode == "F" or image.mode.startswith("I"):
        deep = np.asarray(image)
        if image.mode == "F" or deep.min() < 0 or deep.max() > 0xFFFF:
            raise ValueError("its pixels have 32 bits, and so no known range")
        # Pillow's own conversion cuts off at 255 in place of scaling.
        image = Image.fromarray(np.rint(deep / 257).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


@contextmanager
def refusing(title: object) -> Iterator[None]:
    try:
        yield
    except (MemoryError, BadInput):
        raise
    except Image.DecompressionBombError as error:
        raise BadInput(
            f"{title} has more than {2 * (Image.MAX_IMAGE_PIXELS or 0)} pixels, which is Pillow's "
            "limit. Make it smaller, or cut it into parts."
        ) from error
    except Exception as error:  # the decoders' errors share no base class
        is_unknown = isinstance(error, UnidentifiedImageError)
        raise BadInput(
            f"{title} cannot be read as an image ({'unknown format' if is_unknown else error}). "
            "Save it again as JPEG or PNG, or remove it."
        ) from error


def opened(file: Path | BinaryIO) -> Image.Image:
    Image.init()
    return Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])


def _decoded(content: bytes, on_loss: Callable[[], None] | None, max_pixels: float) -> Array:
    """simplejpeg gives Pillow's very bytes, and lets other threads run for all of that time."""
    if content.startswith(START_OF_JPEG):
        content += b"" if content.endswith(_END_OF_JPEG) else _END_OF_JPEG
        try:
            if _is_plain(content, min(max_pixels, Image.MAX_IMAGE_PIXELS or math.inf)):
                return _upright(simplejpeg.decode_jpeg(content), content)
        except ValueError as error:
            if _LOST_PIXELS.search(str(error)):
                if on_loss is None:
                    raise
                on_loss()
    image = opened(BytesIO(content))
    if image.width * image.height > max_pixels:
        raise BadInput(
            f"An image of {image.width}x{image.height} has more than {max_pixels:.0f} pixels. "
            "Make it smaller."
        )
    return as_rgb(image)


def _is_plain(jpeg: bytes, max_pixels: float) -> bool:
    """Inks are left to Pillow, as are sizes to warn of or to refuse."""
    height, width, colours, _ = simplejpeg.decode_jpeg_header(jpeg)
    return colours not in ("CMYK", "YCCK") and height * width <= max_pixels


def _upright(pixels: Array, jpeg: bytes) -> Array:
    place = 2
    while jpeg[place] == 0xFF and jpeg[place + 1] not in (_EXIF_OR_XMP, _START_OF_SCAN, 0xFF):
        place += 2 + int.from_bytes(jpeg[place + 2 : place + 4], "big")
    if jpeg[place + 1] == _START_OF_SCAN:  # no tag, which spares Pillow's slow look at the header
        return pixels
    exif = Image.open(BytesIO(jpeg), formats=["JPEG"]).getexif()
    if (orientation := exif.get(ExifTags.Base.Orientation, 1)) == 1:
        return pixels
    image = Image.fromarray(pixels)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    return as_rgb(image)


@cache
def _warn_once(path: Path) -> None:
    log.warning("%s is cut short or damaged, and was read as far as it goes.", path)

"""Finding and reading photos, as people have them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from trtsurgeon.errors import BadInput
from trtsurgeon.files import require_file
from trtsurgeon.progress import log

Image.init()
_FORMATS = tuple(
    name
    for name in ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM", "GIF", "AVIF", "JPEG2000")
    if name in Image.OPEN
)
# With some that cannot be read, so that those are refused and not passed over.
_SUFFIXES = {suffix for suffix, name in Image.registered_extensions().items() if name in _FORMATS}
_SUFFIXES |= {".mpo", ".avif", ".heic", ".heif", ".dng", ".pfm"}
_END_OF_JPEG = b"\xff\xd9"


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
    if path.suffix.lower() in _SUFFIXES:
        return True
    with suppress(BadInput):
        if path.is_file():  # opening a pipe would wait
            check_images([path])
            return True
    return False


def check_images(files: Iterable[Path]) -> None:
    """Read their headers, so that a bad one is met before the long work."""
    for file in files:
        with _refusing(file), Image.open(file, formats=_FORMATS):
            pass


@contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # its decoders' errors share no base class
        raise BadInput(
            f"{path} cannot be read as an image ({error}). Save it again as JPEG or PNG, "
            "or remove it."
        ) from error


def _decoded(path: Path) -> Image.Image:
    """A JPEG that is cut short is read as far as it goes, as OpenCV reads it."""
    content = path.read_bytes()
    image = Image.open(BytesIO(content), formats=_FORMATS)
    try:
        image.load()
    except OSError:
        if image.format not in ("JPEG", "MPO"):
            raise
        # Pillow's own switch for this would change every other reader in the process too.
        image = Image.open(BytesIO(content + _END_OF_JPEG), formats=_FORMATS)
        image.load()
        _warn_once(path.absolute())
    return image


@cache
def _warn_once(path: Path) -> None:
    log.warning("%s is cut short, and was read as far as it goes.", path)


def read_image(path: Path) -> Image.Image:
    """Upright, in 8-bit RGB, with anything transparent laid over white."""
    with _refusing(path):
        image = ImageOps.exif_transpose(_decoded(path))
        if image.mode == "F" or image.mode.startswith("I"):
            deep = np.asarray(image)
            if image.mode == "F" or deep.min() < 0 or deep.max() > 0xFFFF:
                raise ValueError("its pixels have 32 bits, and so no known range")
            # Pillow's own conversion cuts off at 255 in place of scaling.
            image = Image.fromarray(np.rint(deep / 257).astype(np.uint8))
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")

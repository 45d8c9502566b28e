"""Finding and reading photos, as people have them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from trtsurgeon.errors import BadInput
from trtsurgeon.files import require_file

_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM", "GIF")


def find_images(path: Path) -> tuple[list[Path], list[Path]]:
    """The images at `path` in order of name, and what else the folder holds."""
    images: list[Path] = []
    others: list[Path] = []
    if not path.is_dir():
        require_file(path, "an image, or a folder of images")
        images.append(path)
    else:
        suffixes = {s for s, name in Image.registered_extensions().items() if name in _FORMATS}
        for file in sorted(path.iterdir()):
            # macOS leaves a hidden ._photo.jpg, which is no image, beside each one that it copies.
            is_image = file.suffix.lower() in suffixes and not file.name.startswith(".")
            (images if is_image and not file.is_dir() else others).append(file)
    if not images:
        raise BadInput(
            f"{path} holds no images. Name the folder that has the {', '.join(_FORMATS)} files."
        )
    for file in images:  # so that a bad one is met before the long work
        with _opened(file):
            pass
    return images, others


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            yield image
    except MemoryError:
        raise
    except Exception as error:  # its decoders' errors share no base class
        raise BadInput(
            f"{path} cannot be read as an image ({error}). Save it again as JPEG or PNG, "
            "or remove it."
        ) from error


def read_image(path: Path) -> Image.Image:
    """Upright, in 8-bit RGB, with anything transparent laid over white."""
    with _opened(path) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode == "F" or image.mode.startswith("I"):
            deep = np.asarray(image)
            if image.mode == "F" or deep.min() < 0 or deep.max() > 0xFFFF:
                raise ValueError("its pixels have 32 bits, and so no known range")
            # Pillow's own conversion cuts off at 255 in place of scaling.
            image = Image.fromarray(np.rint(deep / 257).astype(np.uint8))
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")

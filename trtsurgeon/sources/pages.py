"""The further pictures of an animation, or of a TIFF with several pages."""

from __future__ import annotations

from collections.abc import Iterator
from io import BytesIO
from itertools import islice

from PIL import Image, ImageSequence

from trtsurgeon.sources.photos import START_OF_JPEG, opened, refusing

_SUBFILE_TYPE, _OVERVIEW_OR_MASK = 254, 0b101  # a TIFF's tag, and two of its bits


def further_pages(content: bytes, title: str) -> Iterator[Image.Image]:
    """Each holds until the next is asked for. Those of a JPEG are previews and depth maps."""
    if content.startswith(START_OF_JPEG):
        return
    with refusing(title), opened(BytesIO(content)) as image:
        for page in islice(ImageSequence.Iterator(image), 1, None):
            if not getattr(page, "tag_v2", {}).get(_SUBFILE_TYPE, 0) & _OVERVIEW_OR_MASK:
                page.load()
                yield page

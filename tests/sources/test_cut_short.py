"""Photos whose download stopped."""

from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFile

from trtsurgeon.sources.photos import read_image

PIXELS = np.random.default_rng(0).integers(0, 256, (64, 48, 3), np.uint8)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("lost", [40, 500])
def test_a_jpeg_is_read_as_far_as_it_goes_with_one_warning(progressive, lost, caplog):
    whole = BytesIO()
    Image.fromarray(PIXELS).save(whole, "JPEG", progressive=progressive, quality=95)
    Path("a.jpg").write_bytes(whole.getvalue()[:-lost])
    found, again = (read_image(Path("a.jpg")) for _ in range(2))
    error = np.abs(found[:16].astype(int) - np.asarray(Image.open(whole))[:16]).mean()
    assert error <= 4 * progressive  # that kind loses detail everywhere, and not its last rows
    assert found.shape == again.shape == PIXELS.shape
    assert caplog.text.count("a.jpg is cut short") == 1
    assert not ImageFile.LOAD_TRUNCATED_IMAGES

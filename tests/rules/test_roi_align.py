import numpy as np
import onnx
import pytest

import trtsurgeon
from tests.support.graphs import Surgery, f32, save, single

RAMP = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
ONES = np.ones_like(RAMP)
PLAIN = {"coordinate_transformation_mode": "output_half_pixel"}


def roi_align(x, roi, opset=16, image=0, **attrs):
    rois = np.array(roi, x.dtype).reshape(-1, 4)
    feed = {"x": x, "rois": rois, "images": np.full(len(rois), image)}
    return single("RoiAlign", feed, opset, **attrs), feed


CASES = {
    "opset 10 does not shift": (roi_align(RAMP, [1, 1, 3, 3], 10), [10]),
    "opset 15 does not shift": (roi_align(RAMP, [1, 1, 3, 3], 15), [10]),
    "opset 16 shifts": (roi_align(RAMP, [1, 1, 3, 3]), [7.5]),
    "the shift follows the scale": (roi_align(RAMP, [4, 4, 12, 12], spatial_scale=0.25), [7.5]),
    "sampling is adaptive by default": (roi_align(RAMP**2, [0, 0, 4, 4]), [77.5]),
    "one sample": (roi_align(RAMP**2, [0, 0, 4, 4], sampling_ratio=1), [60.5]),
    "at least a pixel without the shift": (roi_align(RAMP, [2, 2, 2, 2], **PLAIN), [12.5]),
    "any size with the shift": (roi_align(RAMP, [2, 2, 2, 2], sampling_ratio=2), [7.5]),
    "no samples give zero": (roi_align(RAMP, [2, 2, 2, 2]), [0]),
    "flipped mirrors": (roi_align(RAMP, [3, 1, 1, 2], sampling_ratio=2, output_width=2), [6, 5]),
    "flipped on both axes": (roi_align(RAMP, [3, 3, 1, 1]), [0]),
    "off the map counts as zero": (roi_align(ONES, [-7, 1, 3, 2], sampling_ratio=2), [0.5]),
    "exactly -1 is the edge": (roi_align(ONES, [-1, 1, 0, 2], sampling_ratio=1), [1]),
    "exactly the size is the edge": (roi_align(ONES, [4, 1, 5, 2], sampling_ratio=1), [1]),
    "max of weighted corners": (
        roi_align(ONES, [1, 1, 3, 3], mode="max", sampling_ratio=1),
        [0.25],
    ),
    "max of negatives": (roi_align(-ONES, [1, 1, 3, 3], mode="max", sampling_ratio=1), [-0.25]),
    "max on a pixel": (roi_align(-ONES, [1, 1, 2, 2], mode="max", sampling_ratio=1), [0]),
    "upper case": (roi_align(RAMP, [1, 1, 3, 3], mode="AVG"), [7.5]),
    "a scale of zero": (
        roi_align(RAMP + 1, [1, 1, 3, 3], spatial_scale=0.0, sampling_ratio=1),
        [1],
    ),
    "half": (roi_align(RAMP.astype(np.float16), [1, 1, 3, 3]), [7.5]),
    "no ROIs": (roi_align(RAMP, []), []),
}


@pytest.mark.parametrize("name", CASES)
def test_semantics(name):
    (model, feed), values = CASES[name]
    surgery = Surgery(model)
    assert surgery.plugins == {"RoiAlign": 1}
    assert surgery.check(feed)["y"].ravel().tolist() == values


@pytest.mark.parametrize("opset", [22, 24, onnx.defs.onnx_opset_version()])
def test_opsets_that_onnxruntime_has_no_kernel_for(opset):
    model, feed = roi_align(RAMP, [1, 1, 3, 3], opset)
    surgery = Surgery(model)
    assert surgery.model.opset_import[0].version == opset
    assert surgery.run(feed)["y"].item() == 7.5
    assert trtsurgeon.compare().verdict == "pass"


@pytest.mark.parametrize(
    ("roi", "image"),
    [
        ([1, 1, 3, 3], -1),
        ([1, 1, 3, 3], 1),
        ([np.nan, 1, 3, 3], 0),
        ([1, 1, np.inf, 3], 0),
        ([3, 1, 1, 3], 0),
    ],
)
def test_what_onnxruntime_raises_on_gives_zeros(roi, image):
    model, feed = roi_align(ONES, roi, image=image)
    assert Surgery(model).run(feed)["y"].item() == 0


@pytest.mark.parametrize(
    "options",
    [
        {"x": RAMP.astype(np.float64)},
        {"sampling_ratio": -1},
        {"coordinate_transformation_mode": "unheard_of"},
        {"coordinate_transformation_mode": "half_pixel", "opset": 13},
    ],
)
def test_what_is_undefined_or_unsupported_is_kept(options):
    result = trtsurgeon.replace(
        save(roi_align(**{"x": RAMP, "roi": f32([0, 0, 1, 1])} | options)[0])
    )
    assert (len(result.replaced), len(result.kept)) == (0, 1)

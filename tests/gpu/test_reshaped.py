"""Engines of trained models whose batch and size were changed."""

import pytest

import trtsurgeon
from tests.gpu.building import build
from tests.gpu.test_engines import assert_passes
from tests.support.field import FIELD

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not FIELD.is_dir(), reason="needs ../shared/field"),
]


@pytest.mark.parametrize(
    ("name", "batch"),
    [
        ("yolo11", "any"),
        ("yolo11_seg", 2),
        ("yolo11_pose", "any"),
        ("yolo11_obb", 3),
        ("yolo26_e2e", 2),
    ],
)
def test_a_chain_in_fp16_passes_compare(name, batch):
    model = FIELD / "shapes" / f"{name}.onnx"
    trtsurgeon.replace(model, "model.onnx", end_to_end=True, batch=batch, input_size="192x320")
    shapes = {"frames": (2 if batch == "any" else batch, 720, 1280, 3)}
    assert build(fp16=True, plan="chain", opt_shapes=shapes).plan == "chain"
    assert_passes(images=FIELD / "shapes/data/detect/images/test")

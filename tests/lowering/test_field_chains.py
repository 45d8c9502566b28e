"""Trained models as chains."""

import numpy as np
import pytest

import trtsurgeon
from tests.support.field import FIELD
from tests.support.lowering import TARGETS, job_for, lowered
from trtsurgeon.builder.chain_maps import wrong_map
from trtsurgeon.ops.cpu import on_cpu
from trtsurgeon.runtime.build_settings import BuildSettings
from trtsurgeon.runtime.machine import installed_runtimes
from trtsurgeon.runtime.tensors import Profile

pytestmark = pytest.mark.skipif(not FIELD.is_dir(), reason="needs ../shared/field")
OPEN = {"images": Profile((1, 3, 64, 64), (2, 3, 96, 128), (4, 3, 320, 320))}
# The others differ from one of these only in their heads or their widths.
QUICK = ["shapes/yolo11_dynamic", "public/yolox_nano", "levels/nanodet_m_320"]
OTHERS = [
    *("coco/yolov8n", "coco/yolov8n-seg", "coco/yolo11n-pose", "coco/deimv2_femto"),
    *(f"shapes/yolo11{task}" for task in ("", "_seg", "_seg_nms", "_pose", "_obb")),
    *("shapes/yolo26_e2e", "shapes/rtdetr", "public/yolofastest_xl", "public/fastestdet"),
    *("public/yunet", "levels/scrfd_500m"),
]
CHAINS = {"coco/deimv2_femto": 7, "shapes/rtdetr": 6}  # their box arithmetic cuts a decoder
MODELS = [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in OTHERS)]


def profiles_of(name):
    if name == "coco/deimv2_femto":
        shapes = {"images": (1, 3, 416, 416), "orig_target_sizes": (1, 2)}
        return {name: Profile(shape, shape, shape) for name, shape in shapes.items()}
    return OPEN if name.endswith("dynamic") else {}


@pytest.mark.parametrize("name", MODELS)
def test_the_chains_give_the_models_maps(name):
    path, settings = FIELD / f"{name}.onnx", {"fp16": True, "profiles": profiles_of(name)}
    job = lowered(path, plan="chain", **settings)
    left = [node for node in job.model.graph.nodes if node.is_op("Conv", "ConvTranspose")]
    assert all(node.output.dtype == np.float32 for node in left)  # a YOLO's sum over its bins
    dense = [node for node in job.model.graph.nodes if node.is_op("MatMul", "Gemm")]
    assert all(node.output.dtype == np.float32 for node in dense)
    assert sum(node.op == "SurgeonChain" for node in job.model.graph.nodes) == CHAINS.get(name, 1)

    def run(model, feeds):
        plan = lowered(model, plan="chain", **settings).model
        run_plan = on_cpu(plan, "the plan")
        return list(map(run_plan, feeds))

    checked = BuildSettings(**settings), TARGETS["rtx"], job.chain_ends, run
    assert wrong_map(lambda: job_for(path).model, *checked) is None


@pytest.mark.skipif("rtx" not in installed_runtimes(), reason="needs TensorRT-RTX")
@pytest.mark.parametrize("name", [*QUICK, *OTHERS[:3], *OTHERS[4:10], "public/yolofastest_xl"])
def test_plan_chain_builds_with_nine_tenths_of_the_convolutions(name):
    profiles = profiles_of(name)
    shapes = {
        f"{end}_shapes": {name: getattr(profile, end) for name, profile in profiles.items()}
        for end in ("min", "opt", "max")
    }
    model = trtsurgeon.replace(FIELD / f"{name}.onnx", "model.onnx").output
    built = trtsurgeon.build(model, fp16=True, plan="chain", runtime="rtx", **shapes)
    assert (built.plan, built.precision, built.plugins["SurgeonChain"]) == ("chain", "fp16", 1)
    assert built.chained_convolutions >= 0.9 * built.convolutions > 50

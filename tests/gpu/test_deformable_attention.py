import pytest

import trtsurgeon
from tests.gpu.building import build
from tests.support.attention import attention
from tests.support.graphs import save

pytestmark = pytest.mark.gpu


def test_an_fp16_engine_passes_compare():
    model, feed = attention("split", [(20, 24), (10, 12), (5, 6)], [3, 6, 3], heads=4)
    trtsurgeon.replace(save(model))
    assert build(fp16=True).plugins == {"SurgeonDeformableAttention": 1}
    assert trtsurgeon.compare(inputs=feed).verdict == "pass"

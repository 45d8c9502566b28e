from pathlib import Path

import pytest

import trtsurgeon
from tests.gpu.building import build
from tests.support.graphs import parse, save

pytestmark = pytest.mark.gpu


def test_an_engine_that_is_cut_short_or_from_another_version():
    trtsurgeon.replace(save(parse("(float[1,2] x) => (float[1,2] y) { y = LeakyRelu(x) }")))
    whole = build().engine.read_bytes()
    other_version = whole[:4] + bytes(byte ^ 1 for byte in whole[4:12]) + whole[12:]
    for content in (whole[:-100], other_version):
        Path("bad.engine").write_bytes(content)
        with pytest.raises(trtsurgeon.BadInput, match=r"bad\.engine.* damaged"):
            trtsurgeon.compare("model.onnx", "bad.engine")

import pytest

import trtsurgeon
from tests.gpu.batched import BATCHED, inside
from tests.gpu.building import build
from tests.support.graphs import parse, save


@pytest.fixture(scope="session")
def batched(tmp_path_factory):
    with inside(tmp_path_factory.mktemp("batched")):
        trtsurgeon.replace(save(parse(BATCHED)), all=True)
        return build(min_shapes="x:1x3x8x8", max_shapes="x:4x3x8x8").engine.absolute()

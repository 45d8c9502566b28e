from contextlib import ExitStack
from functools import cache

import pytest

import trtsurgeon
from tests.support.families import NAMES, ultralytics
from tests.support.graphs import save


@pytest.fixture(scope="session")
def model_of(tmp_path_factory):
    """The path of a small end-to-end model."""

    @cache
    def made(task="detect", names=tuple(NAMES), **flags):
        folder = tmp_path_factory.mktemp("model")
        export = save(ultralytics(task, names=names), folder / "model.onnx")
        return trtsurgeon.replace(export, end_to_end=True, **flags).output

    return made


@pytest.fixture(scope="session")
def engine_of(model_of):
    with ExitStack() as stack:
        yield cache(lambda *a, **k: stack.enter_context(trtsurgeon.Engine(model_of(*a, **k))))


@pytest.fixture
def engine(engine_of):
    return engine_of()

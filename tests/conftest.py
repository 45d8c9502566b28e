import onnxruntime
import pytest
from hypothesis import HealthCheck, settings

from trtsurgeon.engine.machine import find_gpu

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
onnxruntime.set_default_logger_severity(3)


def pytest_collection_modifyitems(config, items):
    """Without `-m gpu` they are left out; asked for without a GPU, they fail."""
    if not config.option.markexpr:
        items[:] = [item for item in items if not item.get_closest_marker("gpu")]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and find_gpu() is None:
        pytest.fail("This test needs an NVIDIA GPU.")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.chdir(tmp_path)

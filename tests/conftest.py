import os
import re

import onnxruntime
import pytest
from hypothesis import HealthCheck, settings

from trtsurgeon.compare.reference import Reference
from trtsurgeon.runtime.machine import find_gpu, pick_runtime
from trtsurgeon.runtime.session import session_of

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("quick", settings.get_profile("seeded"), max_examples=5)
settings.load_profile("seeded")
onnxruntime.set_default_logger_severity(3)

# Whole detectors that repeat a check which `make test` makes on another model. `make test-all`
# runs these too.
REPEATS = re.compile(
    "|".join(
        [
            r"test_one_change\[tv_(mask|keypoint)rcnn",
            r"test_damaged.py::test_detectors",
            r"test_names_and_order_do_not_matter\[tv_(?!fasterrcnn_op17)",
            r"test_it_restores_to_the_same_outputs_and_builds\[tv_fasterrcnn_(640|batch2)",
            r"test_it_restores_to_the_same_outputs_and_builds\[tv_(.*dynhw|mask|retina).*trimmed",
            r"test_it_restores_to_the_same_outputs_and_builds\[tv_(fasterrcnn_op|keypoint).*static",
            r"test_no_detections\[tv_(fasterrcnn_(640|batch2|dynhw)|.*static)",
            r"test_other_detectors.*/(keypointrcnn|fcos5|fcos_op17|maskrcnn_op18|retinanet_op11)",
            r"test_a_detector_in_half_passes.*keypointrcnn",
        ]
    )
)


def is_slow(item):
    return item.get_closest_marker("slow") or REPEATS.search(item.nodeid)


def pytest_addoption(parser):
    parser.addoption("--all-models", action="store_true", help="Also run the slow repeats.")


def pytest_configure(config):
    """Parallel workers have a core each. More threads would only spin while they wait for one."""
    if getattr(config.option, "numprocesses", None):
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if hasattr(config, "workerinput"):
        onnxruntime.InferenceSession = OneThreadSession


class OneThreadSession(onnxruntime.InferenceSession):
    def __init__(self, model, sess_options=None, *args, **kwargs):
        options = sess_options or onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        super().__init__(model, options, *args, **kwargs)


def pytest_collection_modifyitems(config, items):
    """Without `-m gpu` the GPU tests are left out; asked for without a GPU, they fail."""
    if not config.option.all_models:
        config.hook.pytest_deselected(items=[item for item in items if is_slow(item)])
        items[:] = [item for item in items if not is_slow(item)]
    if not config.option.markexpr:
        items[:] = [item for item in items if not item.get_closest_marker("gpu")]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and find_gpu() is None:
        pytest.fail("This test needs an NVIDIA GPU.")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def noisy_runs(monkeypatch):
    """Grows by one with each run of the whole reference with noise."""
    runs, real = [], Reference._open_noisy

    def counting(*arguments):
        run = real(*arguments)
        return run and (lambda *given: runs.append(1) or run(*given))

    monkeypatch.setattr(Reference, "_open_noisy", counting)
    return runs


@pytest.fixture
def tensorrt_8():
    if not session_of(pick_runtime(None)).is_legacy:
        pytest.skip("Only TensorRT 8 carries all of NVIDIA's plugins, and gets a selector.")

"""What `bench --baseline` builds, and what `bench` says of a missing profile."""

from pathlib import Path
from types import SimpleNamespace

import pytest

import trtsurgeon
from tests.support.families import frame, ultralytics
from tests.support.graphs import export, save
from trtsurgeon.builder.baseline import make_baseline
from trtsurgeon.commands.bench import _timed
from trtsurgeon.runners.timing import LayerTime, Timing
from trtsurgeon.runtime.loading import EngineFile, EngineInfo
from trtsurgeon.runtime.note import EngineNote

pytestmark = pytest.mark.heavy


def baseline(original, feed, **settings):
    note = EngineNote.from_file(trtsurgeon.build(runtime="rtx", **settings).engine)
    return make_baseline(
        original, EngineInfo((), (), note, True), "rtx", Path("stock.engine"), feed
    )


@pytest.mark.parametrize("fp16", [False, True])
def test_frames_are_prepared_for_the_bare_network(fp16):
    trtsurgeon.replace(original := save(ultralytics(size="hw")), end_to_end=True)
    made = baseline(original, {"frames": frame(50, 70)[None]}, fp16=fp16, opt_shapes="1x50x70x3")
    assert made.feed["images"].shape == (1, 3, 64, 96)
    assert ("has no FP16 flag" if fp16 else "untouched") in made.description
    assert (EngineNote.from_file(made.engine) is not None) == fp16  # only our own build leaves one


def test_what_stock_cannot_build():
    original, feed = export("ops_nms_ts_op17")
    trtsurgeon.replace(original, static=True)
    with pytest.raises(trtsurgeon.BadInput, match="TensorRT cannot"):
        baseline(original, feed)


@pytest.mark.parametrize("profile", [False, True])
@pytest.mark.parametrize("layers", [(), (LayerTime("conv", "native", 1.0),)])
def test_a_profile_that_tensorrt_withholds_is_reported(layers, profile, caplog):
    process = SimpleNamespace(call=lambda *_: Timing(1.0, 1.0, 1e6, 100, True, 0, layers))
    assert _timed(process, EngineFile(Path("a.engine")), {}, profile).layers == layers
    assert ("no layer's time for a.engine" in caplog.text) == (profile and not layers)

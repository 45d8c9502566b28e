"""samples/ray_photos.py on a cluster of this machine's own. `make test-all` installs Ray."""

import os
import runpy
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import trtsurgeon
from tests.support.graphs import ROOT
from tests.support.tiles import tile_data, tile_model

pytestmark = pytest.mark.slow

PHOTOS, BATCH = 60, 4


@pytest.fixture
def cluster(monkeypatch):
    """On loopback, and it tells nobody of itself."""
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv(
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0"
    )  # which means loopback on Linux too
    # Without this file Ray asks the clouds' metadata servers where it is, even with statistics off.
    monkeypatch.setenv("HOME", str(Path.cwd()))
    Path("ray_bootstrap_config.yaml").write_text("{}")
    import ray

    ray.init(
        "local", num_cpus=4, num_gpus=0, include_dashboard=False, object_store_memory=100 << 20
    )
    yield
    ray.shutdown()


def test_no_photo_is_lost_or_doubled_when_one_of_two_actors_is_killed(cluster, monkeypatch):
    import pyarrow.parquet

    model = trtsurgeon.replace(tile_model(), end_to_end=True).output
    tile_data(count=PHOTOS)
    photos = sorted(Path("data/images/val").absolute().iterdir())
    damaged = [*photos[:BATCH], photos[21]]  # a whole batch, and one among good ones
    for photo in damaged:
        photo.write_bytes(b"no image")
    main, calls = (
        runpy.run_path(str(ROOT / "samples/ray_photos.py"))["main"],
        Path("calls").absolute(),
    )
    calls.mkdir()

    class Dying(main.__globals__["Detector"]):
        """The first to finish the batch with this photo is killed before it can hand it over."""

        def __call__(self, batch):
            rows = super().__call__(batch)
            if str(photos[30]) in batch["item"].to_pylist():
                (calls / str(os.getpid())).touch()
                if len(list(calls.iterdir())) == 1:
                    os.kill(os.getpid(), signal.SIGKILL)
            return rows

    monkeypatch.setitem(main.__globals__, "Detector", Dying)
    main(model, Path("data"), Path("results"), cpu_actors=2, batch_size=BATCH)

    assert len(list(calls.iterdir())) == 2
    rows = pyarrow.parquet.read_table("results").sort_by("source").to_pylist()
    assert [row["source"] for row in rows] == list(map(str, photos))
    assert [Path(row["source"]) for row in rows if row["error"]] == damaged
    engine = trtsurgeon.Engine(model)
    for row in (row for row in rows if not row["error"]):
        (found,) = engine.detect(np.asarray(Image.open(row["source"])))
        assert tuple(row["names"]) == found.names
        np.testing.assert_allclose(np.reshape(row["boxes"], (-1, 4)), found.boxes, atol=0.01)

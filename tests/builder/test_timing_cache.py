"""The timing cache that builds keep by default, and TensorRT's progress."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

import trtsurgeon
from tests.cli.test_cli import LEAKY, cli
from tests.support.graphs import parse, save
from trtsurgeon.builder.timing_cache import TimingCache


@pytest.fixture
def folder(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    save(parse(LEAKY))
    return Path("cache/trtsurgeon").absolute()


def test_it_is_kept_in_the_users_folder_unless_turned_off(folder, caplog):
    cli("build model.onnx --no-timing-cache")
    assert not folder.exists()
    built = trtsurgeon.build("model.onnx")
    assert list(folder.iterdir()) == [built.timing_cache]
    assert "did not use" not in caplog.text
    assert built.tensorrt in built.timing_cache.name
    assert "Keep one" in cli("build model.onnx --no-timing-cache --timing-cache times", 2)


def test_a_folder_that_cannot_be_made_costs_no_engine(folder, caplog):
    folder.parent.write_text("a file")
    assert trtsurgeon.build("model.onnx").engine.exists()
    assert "--no-timing-cache" in caplog.text


class Timings(set):
    """Stands in for TensorRT's cache, which holds nothing where there is no GPU."""

    def combine(self, other, ignore_mismatch):
        self.update(other)

    def serialize(self):
        return b"ptrt" + b" ".join(self)


CONFIG = SimpleNamespace(
    create_timing_cache=lambda data: Timings(data[4:].split()) if b"ptrt".startswith(data[:4]) else None,
    set_timing_cache=lambda cache, ignore_mismatch: True,
)  # fmt: skip


def test_builds_at_the_same_time_all_keep_their_timings(folder):
    file, warnings = TimingCache.default("TensorRT 10.0"), []
    caches = [file.load(CONFIG, warnings) for _ in range(16)]
    for cache in caches:
        cache.add(os.urandom(8).hex().encode())
    wanted = set().union(*caches)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda cache: file.save(CONFIG, cache, warnings), caches))
    assert (file.load(CONFIG, warnings), warnings) == (wanted, [])


def test_a_damaged_default_is_replaced_with_a_warning(folder):
    file, warnings = TimingCache.default("TensorRT 10.0"), []
    folder.mkdir(parents=True)
    file.path.write_bytes(b"junk")
    cache = file.load(CONFIG, warnings)
    cache.add(b"layer")
    file.save(CONFIG, cache, warnings)
    assert file.load(CONFIG, warnings) == {b"layer"}
    assert ["A new one takes its place" in warning for warning in warnings] == [True]


def test_tensorrts_phases_are_shown(folder, caplog):
    with caplog.at_level(logging.INFO, "trtsurgeon"):
        trtsurgeon.build("model.onnx")
    assert any(r.message.startswith("TensorRT: ") and "/" in r.message for r in caplog.records)

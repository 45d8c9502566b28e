"""Our declarations of TensorRT's interface, against the facts of each release in abi.tsv."""

import os
from functools import cache
from pathlib import Path

import pytest

from tests.support import abi

RECORDED = abi.recorded()
our_facts = cache(abi.our_facts)


def check(release, theirs):
    interface = abi.interface_of(release)
    ours = our_facts(interface)
    assert ours == {fact: theirs.get(fact) for fact in ours}
    implemented = tuple(f"slot of {name}." for name in abi.IMPLEMENTED[interface].values())
    assert {fact for fact in theirs if fact.startswith(implemented)} <= ours.keys()

    slot = theirs["slot of IPluginRegistry.registerCreator"].split()[-1]
    entry = f'"libnvinfer.so.{release.split(".")[0]}", {str(interface == "v2").lower()}, {slot},'
    assert entry in (abi.PLUGINS / "tensorrt/library.cpp").read_text()


@pytest.mark.parametrize("release", RECORDED)
def test_sizes_offsets_values_and_slots(release):
    check(release, RECORDED[release])


if HEADERS := os.environ.get("TENSORRT_INCLUDE_DIR"):

    def test_the_headers_at_hand():
        check(*abi.their_facts(Path(HEADERS)))

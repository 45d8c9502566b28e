"""What `build` and `compare` take when they are given no files."""

import re
import shlex
import shutil

import pytest

import trtsurgeon
from tests.support.graphs import parse, save
from tests.support.tiles import tile_data, tile_model
from trtsurgeon.runtime.engine_files import find_engine

POOL = "(float[1,2,n,n] x) => (float[1,2,m,m] y) { y = MaxPool<kernel_shape=[3,3]>(x) }"
SHAPE = "x:1x2x8x8"


def build(**settings):
    return trtsurgeon.build(**{"runtime": "rtx", "opt_shapes": SHAPE} | settings)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"opt_shapes": "nothing:1"}, "nothing"),
        ({"model": "missing.onnx"}, "missing.onnx does not exist"),
        ({"output": "."}, "is a folder"),
    ],
)
def test_compare_does_not_pass_after_a_failed_build(mistake, cause):
    trtsurgeon.replace(save(parse(POOL)), all=True)
    with pytest.raises(trtsurgeon.BadInput):
        build(**mistake)
    with pytest.raises(trtsurgeon.BadInput, match=f"last build .* failed.*{cause}") as refusal:
        trtsurgeon.compare(shapes=SHAPE)
    files = shlex.split(re.findall("`trtsurgeon compare (.*)`", str(refusal.value))[0])
    assert trtsurgeon.compare(*files, shapes=SHAPE).verdict == "pass"


def test_an_older_engine_does_not_stand_in_and_a_good_build_ends_the_refusal():
    trtsurgeon.replace(save(parse(POOL)), all=True)
    build()
    with pytest.raises(trtsurgeon.BadInput):
        build(opt_shapes="nothing:1")
    with pytest.raises(trtsurgeon.BadInput, match="last build in this folder failed"):
        trtsurgeon.compare(shapes=SHAPE)
    build()
    assert trtsurgeon.compare(shapes=SHAPE).verdict == "pass"


def test_a_failed_build_does_not_make_a_copied_engine_trusted(tmp_path_factory, monkeypatch):
    engine = build(model=save(parse(POOL))).engine
    monkeypatch.chdir(shutil.copytree(".", tmp_path_factory.mktemp("copy") / "folder"))
    with pytest.raises(trtsurgeon.BadInput):
        build(opt_shapes="nothing:1")
    assert not find_engine(engine, None, False)[0].trusted


def test_a_bare_build_after_quantize_takes_the_int8_model():
    photos = tile_data(count=8).parent / "images/val"
    trtsurgeon.replace(tile_model())
    quantized = trtsurgeon.quantize("model.onnx", photos, sensitivity_images=0).output
    with pytest.raises(trtsurgeon.BadInput, match="has not been built yet"):
        trtsurgeon.compare()
    built = trtsurgeon.build(runtime="rtx")
    assert (built.model, built.precision) == (quantized, "int8")

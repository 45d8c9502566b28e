"""`export triton --backend python` in the real server, asked by Triton's own client."""

import shlex
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import ExifTags, Image
from tritonclient.http import InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException

import trtsurgeon
from benchmarks.triton_server import serving
from tests.support.families import frame, ultralytics
from tests.support.graphs import save
from tests.support.tiles import tile_model
from tests.support.triton import client_of, needs_triton

pytestmark = [pytest.mark.heavy, needs_triton]

NAMES = ["café", 'a "b"\n', "猫"]
CLIENTS = 8


def encoded(pixels, kind="PNG", **options):
    Image.fromarray(pixels).save(file := BytesIO(), kind, **options)
    return file.getvalue()


def ask(client, model, *images, outputs=None):
    image = InferInput("image", [len(images), 1], "BYTES")
    image.set_data_from_numpy(np.array(images, object)[:, None])
    result = client.infer(model, [image], outputs=outputs and [*map(InferRequestedOutput, outputs)])
    names = [output["name"] for output in result.get_response()["outputs"]]
    return {name: result.as_numpy(name)[0] for name in names}


def assert_same(answer, found):
    answer = dict(answer)
    assert tuple(name.decode() for name in answer.pop("detection_names")) == found.names
    if found.masks is not None:
        masks = np.unpackbits(answer.pop("detection_masks"), -1, found.masks.shape[-1])
        np.testing.assert_array_equal(masks, found.masks)
        assert tuple(answer.pop("mask_window")) == found.mask_window
    fields = [
        f for f in ("boxes", "scores", "classes", "keypoints") if getattr(found, f) is not None
    ]
    assert answer.keys() == {f"detection_{field}" for field in fields}
    for field in fields:
        np.testing.assert_allclose(
            answer[f"detection_{field}"], getattr(found, field), 1e-5, 1e-5, strict=True
        )


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    models = {task: ultralytics(task) for task in ("segment", "pose", "obb")}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("served"))
        paths = [save(model, f"{task}.onnx") for task, model in models.items()]
        engines = {}
        for path in (tile_model("tiles.onnx", names=NAMES), *paths):
            frames = "bgr" if path.stem == "tiles" else "rgb"
            model = trtsurgeon.replace(path, end_to_end=True, frames=frames).output
            engines[path.stem] = trtsurgeon.Engine(model)
            result = trtsurgeon.export_triton("models", model, backend="python")
    with serving(shlex.split(result.command)[1:]) as port:
        yield SimpleNamespace(port=port, engines=engines)


def test_clients_get_the_results_of_detect_and_bad_requests_spoil_no_other(server):
    frames = [frame(40 + 90 * n, 700 - 70 * n, n) // 128 * 250 for n in range(CLIENTS)]
    frames[0][:] = 0
    expected = server.engines["tiles"].detect(frames, order="rgb")
    assert len(expected[0]) == 0
    assert {name for found in expected for name in found.names} == set(NAMES)
    jpeg = encoded(frames[1], "JPEG")
    bad = [
        ([b""], "cannot be read"),
        ([b"<html>"], "cannot be read"),
        ([jpeg[: len(jpeg) // 2]], "cannot be read"),
        ([encoded(np.zeros((8100, 8000), bool))], "8000x8100 has more than 64000000 pixels"),
        ([jpeg, jpeg], "each in its own request"),
    ]
    cases = [*(([encoded(f)], found) for f, found in zip(frames, expected, strict=True)), *bad]

    def run_client(seed):
        with client_of(server.port) as client:
            for index in np.random.default_rng(seed).permutation(2 * len(cases)) % len(cases):
                images, outcome = cases[index]
                if isinstance(outcome, str):
                    with pytest.raises(InferenceServerException, match=rf"^\[400\].*{outcome}"):
                        ask(client, "tiles", *images)
                else:
                    assert_same(ask(client, "tiles", *images), outcome)

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(run_client, range(CLIENTS)))
    (statistics,) = client_of(server.port).get_inference_statistics("tiles")["model_stats"]
    assert max(batch["batch_size"] for batch in statistics["batch_stats"]) > 2


@pytest.mark.parametrize("task", ["segment", "pose", "obb"])
def test_each_task_of_a_jpeg_that_is_stored_on_its_side(server, task):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    jpeg = encoded(frame(90, 130), "JPEG", exif=exif)
    (found,) = server.engines[task].detect(np.rot90(Image.open(BytesIO(jpeg)), -1))
    assert len(found) > 1
    client = client_of(server.port)
    assert_same(ask(client, task, jpeg), found)
    assert ask(client, task, jpeg, outputs=["detection_scores"]).keys() == {"detection_scores"}


@pytest.mark.skipif(np.__version__ < "2", reason="It needs numpy 2 in this environment.")
def test_a_server_that_would_corrupt_tensors_does_not_start():
    model = trtsurgeon.replace(tile_model(), end_to_end=True).output
    flags = shlex.split(trtsurgeon.export_triton("models", model, backend="python").command)[1:]
    with pytest.raises(RuntimeError, match="pip install 'numpy<2'"), serving(flags, packages=[]):
        pass

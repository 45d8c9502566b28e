"""Damaged input, cameras that drop, Ctrl-C and a full disk."""

import base64
import gc
import json
import signal
import socket
import subprocess
import sys
import time
import tracemalloc
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice, pairwise, repeat
from pathlib import Path
from threading import Thread

import pytest
from PIL import Image

from tests.cli.test_cli import cli
from tests.prediction.test_outputs import lines, photo
from tests.support.commands import finish, folder_content, start
from tests.support.families import frame
from tests.support.frames import assert_same
from tests.support.videos import Camera, packet_places, pictures, read_video, write_video
from trtsurgeon import BadInput, Engine, predict
from trtsurgeon.errors import FrameOutOfRange
from trtsurgeon.sources import decoding

PASSWORD = "hunter2"


@pytest.fixture
def camera():
    options = {"g": "10", "bf": "0", "sc_threshold": "0"}
    login = base64.b64encode(f"admin:{PASSWORD}".encode()).decode()
    server = Camera(write_video("loop.h264", pictures(20), options=options), login).start()
    server.name = f"rtsp://127.0.0.1:{server.port}/live"
    server.url = server.name.replace("//", f"//admin:{PASSWORD}@")
    yield server
    server.stop()


def test_damaged_files_are_named_and_the_rest_goes_on(model_of):
    for name in "abcd":
        photo(f"in/{name}.jpg")
    Path("in/b.jpg").write_bytes(Path("in/b.jpg").read_bytes()[:-900])
    Path("in/c.jpg").write_text("<html>")
    Path("in/e.mp4").touch()
    result = json.loads(cli(f"predict {model_of()} in -o out.jsonl --json", 1))
    assert [line["source"] for line in lines()] == ["in/a.jpg", "in/d.jpg"]
    assert sorted(fault["source"] for fault in result["faults"]) == ["in/b.jpg", "in/c.jpg", "in/e.mp4"]  # fmt: skip
    assert all(fault["source"] in fault["message"] for fault in result["faults"])


def test_a_loop_in_python_is_told_at_its_end(engine):
    Path("b.jpg").touch()
    with pytest.warns(RuntimeWarning, match="b.jpg cannot be read"):
        assert len(list(predict(engine, [photo(), "b.jpg"]))) == 1


def test_a_run_that_reads_nothing_keeps_earlier_results(engine):
    Path("b.jpg").touch(), Path("out.csv").write_text("earlier")
    with pytest.raises(BadInput, match=r"No frame could be read\. b\.jpg"):
        predict(engine, ["b.jpg"] * 2, "out.csv").finish()
    assert Path("out.csv").read_text() == "earlier"


def test_a_damaged_packet_costs_its_frame_alone(engine):
    whole = read_video(write_video("a.mp4", pictures(12), options={"g": "1"}))
    place, size = packet_places("a.mp4")[5]
    with Path("a.mp4").open("r+b") as file:
        file.seek(place), file.write(b"\xff" * size)
    with pytest.warns(RuntimeWarning, match="a.mp4 is damaged at frame 5"):
        found = list(predict(engine, "a.mp4"))
    assert [each.frame for each in found] == [*range(5), *range(6, 12)]
    for each in found:
        assert_same(each, *engine.detect(whole[each.frame]))


def test_a_camera_that_is_stopped_and_started_again(engine, camera, caplog):
    expected = {found.to_json() for found in engine.detect(read_video("loop.h264"))}
    with predict(engine, camera.url, "out.jsonl", images=True) as predictions:
        found = list(islice(predictions, 15))
        camera.stop()
        time.sleep(0.4)  # longer than the first pause
        restart = time.time()
        camera.start()
        while sum(each.time > restart for each in found) < 30 or "Lost" not in caplog.text:
            found.append(next(predictions))
    for each in found:
        (alone,) = engine.detect(each.image)
        assert_same(each, alone)
        assert alone.to_json() in expected
    assert all(a.frame < b.frame and a.time < b.time for a, b in pairwise(found))
    assert f"Lost {camera.name}" in caplog.text
    assert (predictions.result.faults, {line["source"] for line in lines()}) == ((), {camera.name})


def test_a_camera_drops_its_oldest_frames_and_a_file_none(engine, camera):
    with predict(engine, [camera.url, write_video("a.mp4", pictures(60))]) as predictions:
        numbers = {camera.name: [], "a.mp4": []}
        for each in predictions:
            numbers[each.source].append(each.frame)
            if each.source == camera.name and len(numbers[camera.name]) == 1:
                time.sleep(0.5)
            if len(numbers["a.mp4"]) == 60 and len(numbers[camera.name]) > 30:
                break
    seen = numbers[camera.name]
    assert numbers["a.mp4"] == list(range(60))
    assert 0 < seen[-1] + 1 - len(seen) <= predictions.result.dropped[camera.name]


def test_a_camera_that_stays_away_is_given_up(engine, camera):
    predictions = predict(engine, camera.url, reconnect=0.3)
    next(predictions), camera.stop()
    result = predictions.finish()
    assert result.exit_code == 1
    assert result.faults[-1].message.startswith(f"Gave up on {camera.name} after 0.3 s")


def test_one_that_freezes_is_connected_anew(engine, camera, monkeypatch, caplog):
    monkeypatch.setattr(decoding, "_TIMEOUTS", (10, 0.5))
    camera.freezes_after = 70
    with predict(engine, camera.url) as predictions:
        assert any(each.frame > 70 for each in predictions)
    assert f"Lost {camera.name}" in caplog.text


def test_one_that_says_nothing(engine, monkeypatch):
    monkeypatch.setattr(decoding, "_TIMEOUTS", (0.2, 0.2))
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        pytest.raises(BadInput, match="no answer"),
    ):
        next(predict(engine, f"rtsp://127.0.0.1:{server.getsockname()[1]}/live"))


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.h264"])
def test_a_file_on_a_web_server_is_read_once_and_whole(engine, name):
    write_video(name, pictures(60), muxing={"movflags": "faststart"})
    with ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            with predict(engine, f"http://127.0.0.1:{server.server_port}/{name}") as predictions:
                found = list(islice(predictions, 61))
        finally:
            server.shutdown()
    assert [(each.frame, each.time) for each in found] == [(n, n / 25) for n in range(60)]


def test_a_wrong_password_is_not_tried_again_or_shown(model_of, camera):
    printed = cli(f"predict {model_of()} {camera.url.replace('2@', '3@')} -v", 2)
    assert printed.count("401 Unauthorized") == 1
    assert "hunter" not in printed


@pytest.mark.parametrize("flag", ["--save ", "--labels=", "-o ", "--every ", "--classes ", "--names "])  # fmt: skip
def test_a_flag_that_lacks_its_value_takes_no_camera(model_of, camera, flag):
    printed = cli(f"predict {model_of()} {photo()} {flag}{camera.url}", 2)
    assert "can only be a source" in printed
    assert PASSWORD not in printed + repr(folder_content())


def test_a_source_in_the_models_place(model_of):
    assert "Name the model before the sources" in cli(f"predict {photo()} {model_of()}", 2)


def test_a_second_camera_is_not_taken_for_the_output(engine, camera):
    with pytest.raises(BadInput, match=r"^A URL can only be a source"):
        predict(engine, camera.url, camera.url)


def test_frames_that_the_engine_cannot_take_end_their_own_source_alone(engine, camera, monkeypatch):
    def detect(self, frames, order, detect=Engine.detect):
        if any(len(each) > 50 for each in frames):
            raise FrameOutOfRange("It is too high.")
        return detect(self, frames, order)

    monkeypatch.setattr(Engine, "detect", detect)
    monkeypatch.setattr(Engine, "device", 0)  # for batches
    photos = [photo(f"{n}.png", frame(height, 9)) for n, height in enumerate([9, 9, 51, 9, 9])]
    sources = [*photos, write_video("a.mp4", pictures(99)), camera.url, repeat(frame(51, 9))]
    result = predict(engine, sources, "out.jsonl", images=True).finish()
    assert [line["source"] for line in lines()] == ["0.png", "1.png", "3.png", "4.png"]
    assert sorted((fault.message, fault.count) for fault in result.faults) == [
        (f"{name} does not fit. It is too high.", 1) for name in ("2.png", "a.mp4", "arrays", camera.name)
    ]  # fmt: skip


def test_a_photo_past_pillows_limit_gets_a_cure_that_works(engine, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(BadInput, match=r"a\.jpg has more than 200 pixels.* Make it smaller"):
        predict(engine, photo("a.jpg")).finish()


@pytest.mark.heavy
def test_ctrl_c_leaves_whole_files_without_the_password(model_of, camera):
    process = start("predict", model_of(), camera.url, "-o", "out.jsonl", "--save", "out", "--labels", "out", "-v")  # fmt: skip
    while process.poll() is None and len(list(Path().glob("out/*/*.txt"))) < 30:
        time.sleep(0.02)
    process.send_signal(signal.SIGINT)
    printed = "".join(process.communicate(timeout=60))
    assert process.returncode == 130, printed
    assert f"Interrupted. Frames: {len(lines())} in" in printed
    assert len(read_video(*Path("out").glob("*.mp4"))) == len(lines())
    assert PASSWORD not in printed + repr(folder_content())


@pytest.mark.heavy
@pytest.mark.parametrize("flags", ["-o out.jsonl", "-o out.json", "--save out"])
def test_a_full_disk_leaves_whole_lines_and_a_video_that_plays(model_of, flags):
    write_video("a.mp4", pictures(300))
    process = start("predict", model_of(), "a.mp4", *flags.split(), file_size=150_000)
    assert "There is no room for out" in finish(process, 4)
    if "jsonl" in flags:
        assert [line["frame"] for line in lines()] == list(range(len(lines())))
        assert Path("out.jsonl").read_text().endswith("}\n")
    elif "json" in flags:
        assert json.loads(Path("out.json").read_text())[0]["image_id"] == "a#0"
    else:
        assert 25 <= len(read_video("out/a.mp4")) < 300


@pytest.mark.heavy
def test_a_program_that_ends_in_mid_run_leaves_a_video_that_plays(model_of):
    write_video("a.mp4", pictures(100))
    script = f"import trtsurgeon as t; next(run := t.predict('{model_of()}', 'a.mp4', save='out'))"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
    assert read_video("out/a.mp4")


def test_memory_is_flat(engine, monkeypatch):
    (found,), sizes = engine.detect(frame(8, 8)), []
    monkeypatch.setattr(Engine, "detect", lambda _, frames, order: [found[:2]] * len(frames))
    tracemalloc.start()
    try:
        for each in predict(engine, repeat(frame(8, 8), 3100), "out.jsonl"):
            if each.frame in (500, 3000):
                time.sleep(0.2)  # so that the queues are full both times
                gc.collect()  # which empties Python's free lists
                sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 2500 * 24  # less than one small object for each frame

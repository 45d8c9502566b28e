"""Video files as people have them: their colours, their turns, their damage."""

import threading
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest

from tests.support.simulated_frames import BT709, nv12_to_rgb
from tests.support.videos import (
    RATE,
    as_rgb,
    of_aspect,
    packet_places,
    pictures,
    read_video,
    write_video,
)
from trtsurgeon.runtime import cuda
from trtsurgeon.sources import sessions
from trtsurgeon.sources.decoding import Video
from trtsurgeon.sources.feed import Feed
from trtsurgeon.sources.finding import find_sources
from trtsurgeon.sources.reading import Reading
from trtsurgeon.sources.upright import Upright

MATRICES = {1: (0.2126, 0.0722), 2: (0.299, 0.114), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}
QUIET = "log-level=none:pools=none:"


def read(name, **settings):
    """The frames, and the messages of any faults."""
    reading = Reading(**settings)
    batches = Feed(find_sources(name), reading).batches(4)
    frames = [frame for batch in batches for frame in batch]
    return frames, [fault.message for fault in reading.faults.listed()]


def tagged(name, matrix, is_full, colour=(200, 40, 90), aspect=1):
    """One frame of a colour, coded by the matrix's definition."""
    (kr, kb), (red, green, blue) = MATRICES[matrix], np.divide(colour, 255)
    luma = kr * red + (1 - kr - kb) * green + kb * blue
    yuv = np.array([luma, (blue - luma) / (2 - 2 * kb), (red - luma) / (2 - 2 * kr)])
    yuv = yuv * 255 + [0, 128, 128] if is_full else yuv * [219, 224, 224] + [16, 128, 128]
    planes = np.repeat(np.rint(yuv).astype(np.uint8), [64 * 64, 32 * 32, 32 * 32])
    picture = av.VideoFrame.from_ndarray(planes.reshape(96, 64), "yuv420p")

    def prepare(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix, 1 + is_full
        of_aspect(aspect)(stream)

    return write_video(name, [picture], options={"qp": "1"}, prepare=prepare)


def turned(name, degrees, is_mirrored=False, frames=None, aspect=1):
    """Its first track's matrix is as a phone writes it."""
    write_video(name, frames or pictures(2), prepare=of_aspect(aspect))
    content = bytearray(Path(name).read_bytes())
    cos, sin = (round(f(np.radians(degrees))) << 16 for f in (np.cos, np.sin))
    sign, start = -1 if is_mirrored else 1, content.index(b"tkhd") + 44
    matrix = [sign * cos, -sin, 0, sign * sin, cos, 0, 0, 0, 1 << 30]
    content[start : start + 36] = np.array(matrix, ">i4").tobytes()
    Path(name).write_bytes(content)
    return name


@pytest.mark.parametrize("aspect", [1, 2])
@pytest.mark.parametrize("is_full", [False, True])
@pytest.mark.parametrize("matrix", MATRICES)
def test_colours_follow_the_streams_matrix_and_range(matrix, is_full, aspect):
    (frame,), _ = read(tagged("a.mp4", matrix, is_full, aspect=aspect))
    np.testing.assert_allclose(frame.pixels[9, 9], [200, 40, 90], atol=3)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotation_tags(degrees, is_mirrored):
    frames, _ = read(turned("a.mp4", degrees, is_mirrored))
    for frame, stored in zip(frames, read_video("a.mp4"), strict=True):
        upright = np.rot90(stored, degrees // 90)
        np.testing.assert_array_equal(frame.pixels, upright[:, ::-1] if is_mirrored else upright)


def test_the_cover_of_a_song_is_no_video():
    with av.open("a.mp3", "w") as song:
        sound, cover = song.add_stream("mp3", 44100), song.add_stream("png", pix_fmt="rgb24")
        silence = av.AudioFrame.from_ndarray(np.zeros((2, 44100), np.float32), "fltp")
        silence.rate = 44100
        song.mux(
            [
                *cover.encode(av.VideoFrame.from_ndarray(pictures(1)[0])),
                *cover.encode(),
                *sound.encode(silence),
            ]
        )
    frames, (fault,) = read("a.mp3")
    assert not frames
    assert "it holds no video" in fault


def disc(height, width):
    """White on black. It fills the same share of any frame."""
    y, x = (np.indices((height, width)).T / [height, width] - 0.5).T
    return np.dstack([np.uint8(255) * (np.hypot(y, x) < 0.4)] * 3)


@pytest.mark.parametrize(
    ("name", "codec", "stored", "aspect"),
    [
        ("a.mp4", "libx264", (72, 64), "2"),
        ("a.h264", "libx264", (36, 128), "1/2"),
        ("a.vob", "mpeg2video", (72, 96), "4/3"),
        ("a.avi", "mpeg4", (54, 128), "3/4"),
    ],
)
def test_anamorphic_video_is_stretched_to_square_pixels(name, codec, stored, aspect):
    write_video(name, [disc(*stored)] * 3, codec, prepare=of_aspect(aspect))
    frames, faults = read(".", gpu=0)  # which is not asked
    assert ([frame.pixels.shape[:2] for frame in frames], faults) == ([(72, 128)] * 3, [])
    assert np.abs(frames[2].pixels.astype(int) - disc(72, 128)).mean() < 8


def test_pixels_are_stretched_before_the_frame_is_turned():
    (frame,), _ = read(turned("a.mp4", 90, frames=[disc(64, 48)], aspect=2))
    assert np.abs(frame.pixels.astype(int) - np.rot90(disc(64, 96))).mean() < 8


@pytest.mark.parametrize("aspect", ["201/200", "1/9000"])
def test_an_aspect_of_nearly_one_or_of_nonsense_counts_as_square(aspect):
    (frame,), _ = read(write_video("a.h264", pictures(1, 64, 400), prepare=of_aspect(aspect)))
    assert frame.pixels.shape == (64, 400, 3)


@pytest.mark.parametrize("every", [1, 7])
def test_the_aspect_can_change_within_a_video(every):
    parts = [write_video(f"{n}.h264", pictures(12), prepare=of_aspect(n)) for n in (2, 1, 3)]
    Path("a.h264").write_bytes(b"".join(Path(part).read_bytes() for part in parts))
    frames, _ = read("a.h264", every=every)
    assert [frame.pixels.shape[1] for frame in frames] == [*np.repeat([192, 96, 288], 12)[::every]]


@pytest.mark.parametrize(("matrix", "is_full"), [(1, False), (2, False), (9, True)])
def test_a_frame_on_the_gpu_is_described_and_not_copied(matrix, is_full):
    with av.open(tagged("a.mp4", matrix, is_full)) as video:
        decoded = next(video.decode())
    planes = [SimpleNamespace(buffer_ptr=address, line_size=512) for address in (4096, 8192)]
    facts = {name: getattr(decoded, name) for name in ("height", "width", "colorspace", "color_range", "side_data")}  # fmt: skip
    on_gpu = SimpleNamespace(format=av.VideoFormat("cuda"), planes=planes, rotation=-90, **facts)
    frame = Upright(on_gpu)(on_gpu)
    assert (frame.luma, frame.chroma, frame.pitch, frame.turns) == (4096, 8192, 512, 3)
    assert (frame.kr, frame.kb, frame.full_range) == (*MATRICES[matrix], is_full)
    assert frame.owner is on_gpu


def test_where_nvdec_cannot_start_the_cpu_decodes(monkeypatch):
    monkeypatch.setattr(cuda.Context, "of_device", lambda _: nullcontext())
    frames, faults = read(write_video("a.mp4", pictures(3)), gpu=0)
    np.testing.assert_equal([frame.pixels for frame in frames], read_video("a.mp4"))
    assert faults == []


@pytest.mark.parametrize(
    ("name", "codec"),
    [("12:30 é.mp4", "libx264"), ("a.ts", "libx264"), ("a.h264", "libx264"), ("a.avi", "mpeg4"), ("a.webm", "libvpx-vp9"), ("a.mov", "libx264")],
)  # fmt: skip
def test_containers(name, codec):
    frames, faults = read(write_video(name, pictures(8), codec))
    assert [(frame.number, frame.time) for frame in frames] == [(n, n / RATE) for n in range(8)]
    assert faults == []


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("packet", [0, 5, 20, 26, 29])
def test_after_damage_every_frame_keeps_its_place(packet, threads):
    place, size = packet_places(write_video("a.mp4", pictures(30), options={"g": "10"}))[packet]
    with Path("a.mp4").open("r+b") as file:
        file.seek(place), file.write(b"\xff" * size)
    with closing(Video(Path("a.mp4"), threads)) as video:
        frames, ticks = list(video.frames()), 1 / (RATE * video.stream.time_base)
    assert len(frames) == 30
    assert 1 <= frames.count(None) <= 10
    assert all(frame.pts == number * ticks for number, frame in enumerate(frames) if frame)


@pytest.mark.parametrize(
    ("name", "codec", "gop"),
    [("a.mp4", "libx264", 10), ("a.mp4", "libx264", 99), ("a.avi", "mpeg4", 1), ("a.h264", "libx264", 1)],
)  # fmt: skip
@pytest.mark.parametrize("packet", [-5, -3, -2, -1])
def test_damage_near_the_end_costs_threads_no_further_frame(name, codec, gop, packet):
    place, size = packet_places(write_video(name, pictures(45), codec, {"g": str(gop)}))[packet]
    kept = 6 * name.endswith("h264")  # or the packet would not be found
    with Path(name).open("r+b") as file:
        file.seek(place + kept), file.write(b"\xff" * (size - kept))
    with closing(Video(Path(name), 1)) as alone, closing(Video(Path(name), 4)) as threaded:
        expected, found = ([f and f.to_ndarray() for f in v.frames()] for v in (alone, threaded))
    np.testing.assert_equal(found, expected)


def test_where_two_files_were_joined_the_second_is_whole():
    Path("b.ts").write_bytes(2 * Path(write_video("a.ts", pictures(30))).read_bytes())
    frames = {frame.number: frame.pixels for frame in read("b.ts")[0]}
    np.testing.assert_equal([frames[number] for number in range(30, 60)], read_video("a.ts"))


def test_motion_jpeg_is_no_photo():
    write_video("a b.mjpeg", pictures(3), "mjpeg", prepare=lambda s: setattr(s, "pix_fmt", "yuvj420p"))  # fmt: skip
    assert len(read("a b.mjpeg")[0]) == len(read(Path("a b.mjpeg").absolute().as_uri())[0]) == 3


@pytest.mark.parametrize("into_packet", [0, 9])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_file_that_is_cut_short_is_read_as_far_as_it_goes(name, into_packet):
    muxing = {"movflags": "faststart"}
    whole = read_video(write_video(name, pictures(30), options={"bf": "0"}, muxing=muxing))
    Path(name).write_bytes(Path(name).read_bytes()[: packet_places(name)[12][0] + into_packet])
    frames, faults = read(name)
    np.testing.assert_equal([frame.pixels for frame in frames], whole[:12])
    assert f"{name} is cut short" in faults[-1]


@pytest.mark.parametrize(
    ("name", "codec", "options", "runs"),
    [
        ("a.mp4", "libx264", {"x264-params": "keyint=20:scenecut=0"}, 5),
        ("a.ts", "libx264", {"x264-params": "keyint=20:scenecut=0"}, 5),
        ("a.mp4", "libx264", {"g": "1"}, 6),
        ("a.mkv", "libx264", {"x264-params": "keyint=20:scenecut=0:open-gop=1:b-adapt=0"}, 1),
        ("a.mp4", "libx265", {"x265-params": QUIET + "keyint=20:scenecut=0:open-gop=0"}, 5),
        ("a.mp4", "libx265", {"x265-params": QUIET + "keyint=20:scenecut=0"}, 1),
        ("a.webm", "libvpx-vp9", {"g": "20", "deadline": "realtime"}, 5),
    ],
)
def test_several_sessions_give_the_frames_of_one(name, codec, options, runs):
    expected, opened = read_video(write_video(name, pictures(90), codec, options)), partial(Video, Path(name), 1)  # fmt: skip
    with closing(opened()) as video:
        assert len({run for run, _ in sessions._with_runs(video)}) == runs
    with closing(opened()) as video:
        frames = sessions.decode_in_turns(video, opened, 3, frames_ahead=2)
        np.testing.assert_equal([as_rgb(frame) for frame in frames], expected)


def test_no_run_starts_without_the_parameters_that_came_before_it():
    first = Path(write_video("a.h264", pictures(20))).read_bytes()
    second = Path(write_video("b.h264", pictures(60, 32, 48), options={"g": "20"})).read_bytes()
    parameters = second[: second.index(b"\0\0\1\6")]
    Path("c.h264").write_bytes(first + parameters + second.replace(parameters, b"\0"))
    opened = partial(Video, Path("c.h264"), 1)
    with closing(opened()) as video:
        frames = [as_rgb(f) for f in sessions.decode_in_turns(video, opened, 3, 2)]  # fmt: skip
    np.testing.assert_equal(frames, read_video("a.h264") + read_video("b.h264"))


def test_sessions_end_with_their_reader():
    write_video("a.mp4", pictures(90), options={"g": "20"})
    threads, opened = set(threading.enumerate()), partial(Video, Path("a.mp4"), 1)
    with closing(opened()) as video, closing(sessions.decode_in_turns(video, opened, 3, 2)) as frames:  # fmt: skip
        assert next(frames).pts == 0
    assert set(threading.enumerate()) <= threads


@pytest.mark.parametrize(("matrix", "is_full"), [(1, False), (1, True), (2, False), (6, True)])
@pytest.mark.parametrize("size", [(1, 1), (37, 101), (64, 200)])
def test_the_cpu_gives_each_colours_nearest_byte(matrix, is_full, size):
    decoded, random = av.VideoFrame(*size[::-1], "yuv420p"), np.random.default_rng(0)
    decoded.colorspace, decoded.color_range = matrix, 1 + is_full
    for plane in decoded.planes:
        plane.update(random.bytes(plane.buffer_size))
    y, u, v = (
        np.frombuffer(p, np.uint8).reshape(p.height, -1)[:, : p.width] for p in decoded.planes
    )
    expected = nv12_to_rgb(
        y, np.dstack([u, v]), *(BT709 if matrix == 1 else (0.299, 0.114)), is_full
    )
    errors = np.abs(Upright(decoded)(decoded).astype(int) - expected)
    assert errors.max() <= 1  # at a tie
    assert errors.mean() < 0.002

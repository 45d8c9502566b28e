"""From what a user names to sources."""

import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trtsurgeon import BadInput
from trtsurgeon.sources.finding import find_sources

PASSWORDS = st.text("ZQ@:/#?%=&! ", max_size=6).map(lambda text: f"Z{text}Q")


def make(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def listed(given):
    return [(source.kind, source.name) for source in find_sources(given)]


def test_a_folder_gives_its_photos_and_videos_and_tells_of_its_folders(caplog):
    make("in/b.JPG", "in/a.MP4", "in/._b.JPG", "in/b.txt", "in/deeper/c.png")
    assert listed("in") == [("video", "in/a.MP4"), ("photo", "in/b.JPG")]
    assert "'in/**'" in caplog.text
    assert listed("in/**") == [*listed("in"), ("photo", "in/deeper/c.png")]
    assert listed(Path("in").glob("*.MP4")) == listed("in/*.MP4") == [("video", "in/a.MP4")]


def test_the_pattern_that_is_advised_works_and_gives_each_file_once():
    make("it's [1]/a/b.png")
    Path("it's [1]/a/up").symlink_to("..")
    with pytest.raises(BadInput, match="holds no photos") as error:
        find_sources("it's [1]")
    (pattern,) = shlex.split(str(error.value).split(" name ")[1].removesuffix(" in quotes."))
    assert listed(pattern) == [("photo", "it's [1]/a/b.png")]


def test_a_number_is_a_webcam_unless_a_folder_has_that_name():
    make("2/a.png")
    assert listed([0, "1", "/dev/video7"]) == [("camera", f"/dev/video{n}") for n in (0, 1, 7)]
    assert listed("2") == [("photo", "2/a.png")]


def test_a_name_that_is_no_unicode_is_spelled_out():
    make("in/\udce9t\udce9.jpg")
    assert listed("in") == [("photo", r"in/\xe9t\xe9.jpg")]


@given(PASSWORDS, st.sampled_from(["admin", "me@home", ""]))
def test_a_password_before_the_host_is_left_out(password, user):
    (source,) = find_sources(f"rtsp://{user}:{password}@127.0.0.1:554/live?channel=1")
    assert source.name == "rtsp://127.0.0.1:554/live?channel=1"
    assert "Z" not in repr(source)


@pytest.mark.parametrize(
    "url",
    [
        "http://127.0.0.1/video.cgi?user=admin&pwd=SECRET&size=2",
        "http://127.0.0.1/video.cgi?user=admin&password=SE@CRET",
        "rtsp://127.0.0.1/user=admin_password=SECRET_channel=1.sdp",
        "rtsp://admin:SECRETkey=CRET@127.0.0.1/live",
        "srt://127.0.0.1:9000?passphrase=SECRET",
        "https://127.0.0.1/a.m3u8?X-Amz-Signature=SECRET",
    ],
)
def test_so_is_one_anywhere_else(url):
    assert "CRET" not in repr(find_sources(url))


@pytest.mark.parametrize("start", ["rtsp:/", "rtsp//", "rtsp:", "", " rtsp://", "'rtsp://"])
def test_and_one_in_a_mistyped_url(start):
    with pytest.raises(BadInput, match="does not exist") as error:
        find_sources(f"{start}admin:SECRET@127.0.0.1/live")
    assert "SECRET" not in str(error.value)


@given(st.lists(st.sampled_from(["a", "A", "a-2", "a-3", "a#2", "a/2", "a?2"]), min_size=1))
def test_no_two_sources_share_a_name_or_a_stem(paths):
    sources = find_sources([f"rtsp://127.0.0.1/{path}" for path in paths])
    assert len({s.name for s in sources}) == len({str(s.stem).lower() for s in sources}) == len(paths)  # fmt: skip

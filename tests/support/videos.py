"""Small videos, and a camera that speaks RTSP on loopback."""

import re
import socket
import struct
import threading
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from tests.support.families import frame
from trtsurgeon.sources.upright import Upright

RATE = 25


def pictures(count, height=64, width=96, seed=0):
    """Each differs from the others."""
    first = frame(height, width, seed)
    return [np.roll(first, (number // width, number), (0, 1)) for number in range(count)]


def write_video(name, frames, codec="libx264", options=None, muxing=None, prepare=None):
    """`prepare` may change the stream before the first frame, which can be PyAV's own."""
    Path(name).parent.mkdir(exist_ok=True)
    with av.open(f"file:{name}", "w", container_options=muxing) as container:
        stream = container.add_stream(codec, RATE, options)
        frames = [av.VideoFrame.from_ndarray(f) if hasattr(f, "shape") else f for f in frames]
        stream.width, stream.height = frames[0].width, frames[0].height
        if prepare:
            prepare(stream)
        for each in [*frames, None]:
            container.mux(stream.encode(each))
    return name


def of_aspect(aspect):
    """A `prepare` for pixels of this width over their height."""
    return lambda stream: setattr(stream.codec_context, "sample_aspect_ratio", Fraction(aspect))


def read_video(name):
    with av.open(f"file:{name}") as container:
        return [as_rgb(each) for each in container.decode(video=0)]


def as_rgb(decoded):
    """Whatever its rotation tag says."""
    return Upright(av.VideoFrame(2, 2))(decoded)


def packet_places(name):
    with av.open(name) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


class Camera:
    """Sends the frames of a bare H.264 file round and round, as RTP inside the RTSP connection."""

    def __init__(self, name, login=None):
        with av.open(name) as container:
            packets = [bytes(packet) for packet in container.demux(video=0) if packet.size]
        self._frames = [re.split(b"\0{2,3}\1", packet)[1:] for packet in packets]
        self._login, self.port = login, 0
        self.freezes_after = None  # so many frames of each connection, which stays open

    def start(self):
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self.port, self._stopped = self._listener.getsockname()[1], threading.Event()
        self._threads = [threading.Thread(target=self._accept)]
        self._threads[0].start()
        return self

    def stop(self):
        self._stopped.set()
        with suppress(OSError), self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join()

    def _accept(self):
        with suppress(OSError):
            while True:
                thread = threading.Thread(target=self._serve, args=[self._listener.accept()[0]])
                self._threads.append(thread)
                thread.start()

    def _serve(self, connection):
        connection.settimeout(5)
        with suppress(OSError), connection:
            while request := connection.recv(4096).decode():
                if self._answer(connection, request) == "PLAY":
                    self._play(connection)
                    return

    def _answer(self, connection, request):
        method, status, header, body = request.split()[0], "200 OK", "Session: 1", ""
        if self._login and f"Basic {self._login}" not in request:
            method, status, header = None, "401 Unauthorized", 'WWW-Authenticate: Basic realm="c"'
        elif method == "DESCRIBE":
            body = "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"
        elif method == "SETUP":
            header += "\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1"
        lines = [f"RTSP/1.0 {status}", re.search(r"CSeq: \d+", request)[0], header]
        connection.sendall("\r\n".join([*lines, f"Content-Length: {len(body)}", "", body]).encode())
        return method

    def _play(self, connection):
        """Faster than its clock says, which keeps the tests short."""
        number = sequence = 0
        while not self._stopped.wait(None if number == self.freezes_after else 0.005):
            units = self._frames[number % len(self._frames)]
            for unit in units:
                kind = 96 | (unit is units[-1]) << 7  # the top bit ends a frame
                rtp = struct.pack(">BBHII", 128, kind, sequence & 0xFFFF, number * 90000 // RATE, 1)
                connection.sendall(struct.pack(">cBH", b"$", 0, len(rtp + unit)) + rtp + unit)
                sequence += 1
            number += 1

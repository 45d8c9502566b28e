"""Requests a second and p99 for JPEGs in Triton: `export triton --backend python`, and a peer.

python -m benchmarks.serving ENGINE STOCK PHOTOS OUT.json

ENGINE is an end-to-end YOLO, and STOCK its bare network as stock TensorRT builds it. The peer does
ultralytics' steps around STOCK, in the same server and with the same interface. The sides take
turns, and each gets the number of instances that serves the most clients best in a short trial.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import re
import shutil
import struct
import tempfile
import time
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

import trtsurgeon
from benchmarks.triton_server import LOOPBACK, WHEELS, serving
from trtsurgeon.pipeline.results import SCORES

_WARM_UP = 0.3  # seconds before each measurement
_PATIENCE = 40  # seconds for the server to start, and for each measurement to end
_CHECKED = 48  # photos, in which both sides must find the same
_PEER_PY = "from benchmarks.serving_peer import TritonPythonModel\n"
_CLEAR_SCORE = 0.3  # far enough above the threshold for both sides to keep it
Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def write_models(folder: Path, own: Path, counts: Sequence[int], stock: Path | None) -> None:
    """A copy of the exported model for each number of instances. With `stock`, as the peer."""
    for count in counts:
        model = shutil.copytree(own, folder / f"x{count}")
        config = (model / "config.pbtxt").read_text().replace(f'"{own.name}"', f'"{model.name}"')
        if stock:
            (model / "1" / "model.py").write_text(_PEER_PY)
            shutil.copyfile(stock, model / "1" / f"stock{stock.suffix}")
            config = config.replace("dynamic_batching { }", "")  # its engine takes one image
        (model / "config.pbtxt").write_text(config.replace("count: 1", f"count: {count}"))


def request_for(model: str, jpeg: bytes) -> bytes:
    """What tritonclient sends, written out once: that client is slower than the server."""
    data = struct.pack("<I", len(jpeg)) + jpeg
    image = {"name": "image", "shape": [1, 1], "datatype": "BYTES"}
    inputs = [image | {"parameters": {"binary_data_size": len(data)}}]
    header = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}})
    return (
        f"POST /v2/models/{model}/infer HTTP/1.1\r\nHost: {LOOPBACK}\r\n"
        f"Inference-Header-Content-Length: {len(header)}\r\n"
        f"Content-Length: {len(header) + len(data)}\r\n\r\n{header}"
    ).encode() + data


async def ask(connection: Connection, request: bytes) -> bytes:
    reader, writer = connection
    writer.write(request)
    head = await reader.readuntil(b"\r\n\r\n")
    length = re.search(rb"\nContent-Length: (\d+)", head)
    body = await reader.readexactly(int(length[1])) if length else b""
    if not head.startswith(b"HTTP/1.1 200"):
        raise RuntimeError(f"The server answered {head + body!r}")
    return body


async def scores(port: int, requests: Sequence[bytes]) -> list[np.ndarray]:
    connection, found = await asyncio.open_connection(LOOPBACK, port), []
    for request in requests:
        body = await ask(connection, request)
        header, place = json.JSONDecoder().raw_decode(body.decode("latin-1"))
        for output in header["outputs"]:
            size = output["parameters"]["binary_data_size"]
            if output["name"] == SCORES:
                found.append(np.frombuffer(body[place : place + size], np.float32))
            place += size
    connection[1].close()
    return found


async def load(
    port: int, requests: Sequence[bytes], clients: int, seconds: float
) -> dict[str, Any]:
    """Each client sends its next request as soon as it has an answer."""
    start, cpu_before = time.perf_counter() + _WARM_UP, time.process_time()
    end, latencies = start + seconds, []

    async def client(first: int) -> None:
        connection = await asyncio.open_connection(LOOPBACK, port)
        for request in islice(cycle(requests), first, None):
            if (sent := time.perf_counter()) >= end:
                break
            await ask(connection, request)
            if start <= (answered := time.perf_counter()) < end:
                latencies.append(answered - sent)
        connection[1].close()

    await asyncio.gather(*map(client, range(clients)))
    p50, p99 = np.percentile(latencies or [np.nan], [50, 99]) * 1000
    return {
        "requests_per_second": round(len(latencies) / seconds, 1),
        "p50_ms": round(p50, 2),
        "p99_ms": round(p99, 2),
        # Near 1, the clients are the limit, and not the server.
        "client_cpu": round((time.process_time() - cpu_before) / (seconds + _WARM_UP), 2),
    }


async def measure(
    port: int, counts: Sequence[int], args: argparse.Namespace, results: dict[str, Any]
) -> None:
    """Fills `results` as it goes, so that a failure loses none of them."""
    jpegs = [file.read_bytes() for file in sorted(args.photos.glob("*.jpg"))]
    requests = {count: [request_for(f"x{count}", jpeg) for jpeg in jpegs] for count in counts}

    async def run(count: int, clients: int, seconds: float) -> dict[str, Any]:
        figures = await asyncio.wait_for(load(port, requests[count], clients, seconds), _PATIENCE)
        print(f"{count} instances, {clients} clients:", json.dumps(figures), flush=True)
        return figures

    found = await asyncio.wait_for(scores(port, requests[counts[0]][:_CHECKED]), _PATIENCE)
    results["detections"] = sum(int((each > _CLEAR_SCORE).sum()) for each in found)
    tried = results["tried"] = {}
    for count in counts:
        tried[count] = await run(count, max(args.clients), args.seconds / 3)
    best = results["instances"] = max(tried, key=lambda n: tried[n]["requests_per_second"])
    measured = results["clients"] = {}
    for clients in sorted(args.clients, reverse=True):
        measured[clients] = await run(best, clients, args.seconds)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("engine", "stock", "photos", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 8, 64])
    parser.add_argument("--instances", type=int, nargs="+", default=[2, 4, 8])
    parser.add_argument("--peer-instances", type=int, nargs="+", default=[4, 8, 16])
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--wheels", type=Path, default=WHEELS)
    args = parser.parse_args(arguments)
    sides = {"trtsurgeon": (args.instances, None), "peer": (args.peer_instances, args.stock)}
    results: dict[str, dict[str, Any]] = {side: {} for side in sides}
    with tempfile.TemporaryDirectory() as scratch:
        exported = trtsurgeon.export_triton(scratch, args.engine, backend="python", name="draft")
        results["trtsurgeon"]["not_batched"] = exported.not_batched
        for side, (counts, stock) in sides.items():
            print(side, results[side], flush=True)
            write_models(Path(scratch, side), exported.model, counts, stock)
            flags = [f"--model-repository={scratch}/{side}", "--disable-auto-complete-config"]
            try:
                with serving(flags, wheels=args.wheels, patience=_PATIENCE) as port:
                    asyncio.run(measure(port, counts, args, results[side]))
            except (RuntimeError, OSError, EOFError, asyncio.TimeoutError) as error:
                results[side]["error"] = f"{type(error).__name__}: {error}"
            args.output.write_text(json.dumps(results, indent=1) + "\n")
    if errors := [each["error"] for each in results.values() if "error" in each]:
        raise SystemExit("\n".join(errors))
    fewer, more = sorted(each["detections"] for each in results.values())
    if not 0 < 0.97 * more <= fewer:
        raise SystemExit(f"The sides find {fewer} and {more} objects, so one of them is wrong.")


if __name__ == "__main__":
    main()

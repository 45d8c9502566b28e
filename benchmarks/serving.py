"""Requests a second and p99 for JPEGs in Triton: `export triton --backend python`, and a peer.

python -m benchmarks.serving ENGINE STOCK PHOTOS OUT.json

ENGINE is an end-to-end YOLO, and STOCK its bare network as stock TensorRT builds it. The peer does
ultralytics' steps around STOCK, in the same server and with the same interface. Each side is given
the number of instances that serves it best.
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
_PEER_PY = "from benchmarks.serving_peer import TritonPythonModel\n"
_CLEAR_SCORE = 0.3  # far enough above the threshold for both sides to keep it
Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def write_models(folder: Path, args: argparse.Namespace) -> dict[str, list[str]]:
    """The names of each side's models."""
    exported = trtsurgeon.export_triton(folder, args.engine, backend="python", name="draft")
    if exported.not_batched:
        raise SystemExit(f"Requests would not be joined. {exported.not_batched}")
    own, models = exported.model, {}
    config = (own / "config.pbtxt").read_text()
    for side, counts in (("trtsurgeon", args.instances), ("peer", args.peer_instances)):
        models[side] = [f"{side}_{count}" for count in counts]
        for name, count in zip(models[side], counts, strict=True):
            shutil.copytree(own, folder / name)
            text = config.replace('"draft"', f'"{name}"').replace("count: 1", f"count: {count}")
            if side == "peer":
                (folder / name / "1" / "model.py").write_text(_PEER_PY)
                shutil.copyfile(args.stock, folder / name / "1" / f"stock{args.stock.suffix}")
                text = text.replace("dynamic_batching { }", "")  # its engine takes one image
            (folder / name / "config.pbtxt").write_text(text)
    shutil.rmtree(own)
    return models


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


def measure(port: int, models: dict[str, list[str]], args: argparse.Namespace) -> dict[str, Any]:
    jpegs = [file.read_bytes() for file in sorted(args.photos.glob("*.jpg"))]
    runs: list[dict[str, Any]] = []
    clear = {}
    for side, names in models.items():
        for name in names:
            requests = [request_for(name, jpeg) for jpeg in jpegs]
            if side not in clear:
                found = asyncio.run(scores(port, requests))
                clear[side] = sum(int((each > _CLEAR_SCORE).sum()) for each in found)
            asyncio.run(load(port, requests, max(args.clients), _WARM_UP))  # reaches each instance
            for clients in args.clients[::-1]:
                figures = asyncio.run(load(port, requests, clients, args.seconds))
                runs.append({"side": side, "model": name, "clients": clients, **figures})
                print(*runs[-1].values(), flush=True)
    best = {
        clients: {
            side: max(
                (run for run in runs if (run["side"], run["clients"]) == (side, clients)),
                key=lambda run: run["requests_per_second"],
            )
            for side in models
        }
        for clients in args.clients
    }
    sizes = {"photos": len(jpegs), "mean_bytes": sum(map(len, jpegs)) // len(jpegs)}
    return sizes | {"detections": clear, "seconds": args.seconds, "best": best, "runs": runs}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("engine", "stock", "photos", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 8, 64])
    parser.add_argument("--instances", type=int, nargs="+", default=[1, 4, 8])
    parser.add_argument("--peer-instances", type=int, nargs="+", default=[4, 8, 16])
    parser.add_argument("--seconds", type=float, default=1.5)
    parser.add_argument("--wheels", type=Path, default=WHEELS)
    args = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        models = write_models(Path(folder), args)
        flags = [f"--model-repository={folder}", "--disable-auto-complete-config"]
        with serving([*flags, "--model-load-thread-count=8"], wheels=args.wheels) as port:
            results = measure(port, models, args)
    args.output.write_text(json.dumps(results, indent=1) + "\n")
    counts = results["detections"].values()
    if not 0 < 0.97 * max(counts) <= min(counts):
        raise SystemExit(f"The sides do not find the same objects: {results['detections']}")


if __name__ == "__main__":
    main()

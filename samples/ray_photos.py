"""Detect objects in a large set of photos with Ray Data, and write a row for each to Parquet.

python ray_photos.py yolo.engine photos results

It starts one actor for each GPU of the cluster. An end-to-end ONNX model runs on CPU actors. Each
node must see the model, the photos and the results under the same paths.
"""

import argparse
import math
from pathlib import Path

import pyarrow as pa
import ray

import trtsurgeon

SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"}
ROWS = pa.list_(pa.list_(pa.float32()))
SCHEMA = pa.schema(
    {
        "source": pa.string(),
        "error": pa.string(),  # why the photo could not be read; the rest is then null
        "boxes": ROWS,
        "scores": pa.list_(pa.float32()),
        "classes": pa.list_(pa.int32()),
        "names": pa.list_(pa.string()),
        "keypoints": pa.list_(ROWS),
        "masks": pa.list_(pa.struct({"size": pa.list_(pa.int32()), "counts": pa.string()})),
    }
)


class Detector:
    """Ray shows each actor one GPU, and starts another in place of an actor that dies."""

    def __init__(self, model: str) -> None:
        self.engine = trtsurgeon.Engine(model)

    def __call__(self, batch: pa.Table) -> pa.Table:
        paths = batch["item"].to_pylist()
        with trtsurgeon.predict(self.engine, paths) as found:
            try:
                rows = [each.to_dict() for each in found]
            except trtsurgeon.BadInput:  # as when none of the photos can be read
                if len(found.result.faults) < len(paths):
                    raise
                rows = []
        rows += [{"source": fault.source, "error": fault.message} for fault in found.result.faults]
        return pa.Table.from_pylist(rows, SCHEMA)


def main(model: Path, photos: Path, results: Path, cpu_actors: int, batch_size: int) -> None:
    if results.exists():
        raise SystemExit(f"{results} exists already. Remove it, or name another folder.")
    files = sorted(photos.absolute().rglob("[!.]*"))
    paths = [str(file) for file in files if file.suffix.lower() in SUFFIXES and file.is_file()]
    if not paths:
        raise SystemExit(f"{photos} holds no photos. Name another folder.")
    ray.init(ignore_reinit_error=True)
    on_cpu = model.suffix == ".onnx"
    actors = cpu_actors if on_cpu else int(ray.cluster_resources().get("GPU", 0))
    if not actors:
        raise SystemExit("The cluster has no GPU. Name the end-to-end ONNX model.")
    ray.data.from_items(paths, override_num_blocks=math.ceil(len(paths) / batch_size)).map_batches(
        Detector,
        fn_constructor_args=[str(model.absolute())],
        batch_size=batch_size,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=actors),
        num_gpus=0 if on_cpu else 1,
    ).write_parquet(str(results.absolute()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "photos", "results"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--cpu-actors", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=256, help="Photos in each actor's call.")
    main(**vars(parser.parse_args()))

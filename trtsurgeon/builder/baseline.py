"""Building the original model with stock TensorRT, as the baseline of `bench`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from trtsurgeon import ops
from trtsurgeon.builder.engines import make_engine
from trtsurgeon.builder.stock import build_stock_engine, has_fp16_flag
from trtsurgeon.builder.timing_cache import TimingCache
from trtsurgeon.graph import Tensors
from trtsurgeon.graph.storage import files_of, read_proto, save
from trtsurgeon.lowering.profiles import dynamic_inputs, make_profiles
from trtsurgeon.pipeline import FRAMES, FramePipeline
from trtsurgeon.pipeline.reference import network_feed
from trtsurgeon.pipeline.steps import END_TO_END_KEY
from trtsurgeon.progress import log
from trtsurgeon.reshaping import Wanted, reshape
from trtsurgeon.runners.process import TensorRtProcess
from trtsurgeon.runners.raising import raise_if_old
from trtsurgeon.runtime.loading import EngineInfo
from trtsurgeon.state import Snapshot


@dataclass(frozen=True)
class Baseline:
    engine: Path
    feed: Tensors
    description: str


def make_baseline(
    original: Path, info: EngineInfo, runtime: str, engine: Path, feed: Tensors
) -> Baseline:
    """With the shapes and the settings of our engine, which takes `feed`."""
    proto = read_proto(original)
    files, wanted = files_of(original, proto), Wanted.read(info.metadata)
    proto = raise_if_old(proto, original) if wanted else proto
    model = ops.open_model(proto, original.parent, inline=None)
    if reshape(model, wanted):
        original = save(model, engine.with_suffix(".onnx"))[0]
    # The patterns name nodes of the rewritten model, and the original needs no library.
    settings = replace(info.build_settings(dynamic_inputs(model)), keep_fp32=(), plan="tensorrt")
    settings = replace(settings, embed_plugins=False, aux_streams=None)
    what = "The original"
    pipeline = FramePipeline.read(info.metadata)
    if pipeline and END_TO_END_KEY not in model.metadata:
        what = "The bare network, without frame handling and NMS"
        feed, _ = network_feed(list(pipeline.reordered(feed[FRAMES])), pipeline)
        shapes = {name: array.shape for name, array in feed.items()}
        profiles = make_profiles(model.graph.fed_inputs, None, shapes, None)
        settings = replace(settings, profiles=profiles)

    with TensorRtProcess(runtime) as process:
        title = process.title
        if not settings.fp16 or process.call(has_fp16_flag):
            log.info("Building the baseline with %s", title)
            cache = TimingCache.default(title)
            for warning in process.call(build_stock_engine, original, engine, settings, cache):
                log.warning("%s", warning)
            flag = ", with TensorRT's own FP16 flag" if settings.fp16 else ""
            return Baseline(engine, feed, f"{what}, untouched{flag}")
        make_engine(model, Snapshot.of(files), settings, process, engine)
    return Baseline(engine, feed, f"{what}, through our FP16 pass, since {title} has no FP16 flag")

"""From a model in memory to an engine's file: lower it, add metadata, and build it."""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import trtsurgeon
from trtsurgeon import ops
from trtsurgeon.builder.building import BuildRequest, build_engine
from trtsurgeon.builder.passes import lower
from trtsurgeon.builder.targets import target_of
from trtsurgeon.builder.timing_cache import TimingCache
from trtsurgeon.errors import BadInput, MachineLacks
from trtsurgeon.graph import Model
from trtsurgeon.graph.convert import to_proto
from trtsurgeon.graph.quantization import has_int8, in_int8_region
from trtsurgeon.graph.storage import save
from trtsurgeon.heads.assembly import computes_in_half
from trtsurgeon.lowering.job import HalfReport
from trtsurgeon.lowering.precision.attention import is_product
from trtsurgeon.lowering.target import Target
from trtsurgeon.pipeline.steps import NAMES_KEY
from trtsurgeon.progress import log
from trtsurgeon.runners.process import TensorRtProcess
from trtsurgeon.runtime.build_settings import BuildSettings
from trtsurgeon.runtime.class_names import without_names
from trtsurgeon.runtime.machine import library_path
from trtsurgeon.runtime.note import LONGEST_NOTE, EngineNote
from trtsurgeon.state import Snapshot


@dataclass(frozen=True)
class Made:
    note: EngineNote
    half: HalfReport | None
    timing_cache: Path | None
    target: Target
    convolutions: int
    chained_convolutions: int
    chain_ends: tuple[str, ...]  # as in lowering.Job

    @property
    def has_chains(self) -> bool:
        return ops.Chain.op_type in self.note.plugins


def make_engine(
    model: Model,
    source: Snapshot,
    settings: BuildSettings,
    process: TensorRtProcess,
    engine: Path,
    timing_cache: TimingCache | bool = True,
) -> Made:
    """`source` is what the model was read from. True stands for the user's default cache.

    The process is ended afterwards, which frees the GPU's memory.
    """
    with process, tempfile.TemporaryDirectory(prefix="trtsurgeon-") as folder:
        runtime, version = process.runtime, process.version
        target = target_of(runtime, version)
        if settings.embed_plugins and not target.embeds_plugins:
            raise MachineLacks(
                f"{target.title} cannot embed plugins. Build without --embed-plugins and load "
                f"{library_path()} before the engine, or use TensorRT 8.6 or later."
            )
        if settings.aux_streams is not None and not target.aux_streams:
            raise MachineLacks(
                f"{target.title} has no auxiliary streams. Build without --aux-streams, or use "
                "TensorRT 8.6 or later."
            )
        convolutions = sum(node.is_op("Conv", "ConvTranspose") for node in model.graph.walk())
        job = lower(model, settings, target)
        job.raise_refusal()
        if not job.chained:
            settings = replace(settings, plan="tensorrt")
        for problem, cure in dict.fromkeys((o.problem, o.cure) for o in job.obstacles):
            log.warning("%s %s", problem, cure)
        nodes = list(model.graph.walk())
        values = [*model.graph.inputs, *(value for node in nodes for value in node.outputs)]
        halves = {value.name for value in values if value.dtype == np.float16}
        is_half = computes_in_half(model) or any(v.name in halves for v in model.graph.inputs)
        is_half |= bool(job.chained)
        is_int8 = has_int8(model.graph)
        note = EngineNote(
            release=trtsurgeon.__version__,
            runtime=runtime,
            tensorrt=version,
            precision="int8" if is_int8 else "fp16" if is_half else "fp32",
            model=Path(source.path).name,
            model_sha256=source.digests[source.path],
            plugins=dict(Counter(node.op for node in ops.plugin_nodes(model))),
            metadata={k: text for k, text in model.metadata.items() if k.startswith(ops.DOMAIN)},
            byte_inputs=job.byte_inputs,
            **EngineNote.fields_for(settings),
        )
        note = _fitted(note)
        cache = TimingCache.default(target.title) if timing_cache is True else timing_cache or None
        request = BuildRequest(
            model=save(model, Path(folder, "model.onnx"))[0],
            engine=engine,
            name=note.to_name(),
            settings=settings,
            plugins=note.plugins,
            node_names=[node.name for node in nodes],
            half_tensors=halves,
            half_regions=job.half_regions,
            has_products=any(map(is_product, nodes)),
            byte_inputs=job.byte_inputs,
            single_tensors={value.name for value in values if value.dtype == np.float32},
            int8_tensors={
                value.name
                for node in nodes
                if is_int8 and in_int8_region(node)
                for value in node.outputs
                if value.dtype != np.float16
            },
            timing_cache=cache,
        )
        source.fresh_path("trtsurgeon build")  # another run may have replaced its weights
        log.info("Building %s with %s (--plan %s)", note.model, target.title, settings.plan)
        for warning in process.call(build_engine, request):
            log.warning("%s", warning)
    counts = convolutions, min(job.chained_convolutions, convolutions)
    return Made(note, job.half, cache.path if cache else None, target, *counts, (*job.chain_ends,))


@contextmanager
def trial_engine(
    model: Model, source: Snapshot, settings: BuildSettings, runtime: str, timing_cache: bool = True
) -> Iterator[Path]:
    """One that lasts as long as the block. The model stays as it is."""
    copy = ops.open_model(to_proto(model), model.folder, inline=None)
    with tempfile.TemporaryDirectory(prefix="trtsurgeon-") as folder:
        engine = Path(folder, "trial.engine")
        make_engine(copy, source, settings, TensorRtProcess(runtime), engine, timing_cache)
        yield engine


def _fitted(note: EngineNote) -> EngineNote:
    """TensorRT drops a longer name without an error."""
    if len(note.to_name()) > LONGEST_NOTE and NAMES_KEY in note.metadata:
        note = replace(note, metadata=without_names(note.metadata))
    if (length := len(note.to_name())) > LONGEST_NOTE:
        raise BadInput(
            f"The metadata of this build takes {length} bytes, and an engine holds {LONGEST_NOTE}. "
            "Use fewer --keep-fp32 patterns, with * in them, or shorter names for the model's "
            "inputs and outputs."
        )
    return note

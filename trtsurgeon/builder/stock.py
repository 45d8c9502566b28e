"""Building an untouched file as trtexec does. This runs where TensorRT is loaded."""

from __future__ import annotations

from pathlib import Path

from trtsurgeon.builder.building import BuildRequest, Draft, configure, parse, serialize
from trtsurgeon.builder.timing_cache import TimingCache
from trtsurgeon.runtime.build_settings import BuildSettings
from trtsurgeon.runtime.session import Session


def has_fp16_flag(session: Session) -> bool:
    """TensorRT 11 and TensorRT-RTX take every type from the graph."""
    return session.runtime != "rtx" and hasattr(session.trt.BuilderFlag, "FP16")


def build_stock_engine(
    session: Session, model: Path, engine: Path, settings: BuildSettings, cache: TimingCache | None
) -> list[str]:
    """Returns warnings for the user."""
    trt = session.trt
    request = BuildRequest(model, engine, settings=settings, timing_cache=cache)
    session.load_plugins()
    builder = trt.Builder(session.logger)
    is_weak = has_fp16_flag(session)
    is_its_default = session.is_legacy or not is_weak
    network = session.create_network(builder) if is_its_default else builder.create_network(0)
    parser = parse(session, network, request)
    config = configure(session, builder, settings, settings.profiles)
    if is_weak and settings.fp16:
        config.set_flag(trt.BuilderFlag.FP16)
    if is_weak and any(layer.type.name == "QUANTIZE" for layer in network):
        config.set_flag(trt.BuilderFlag.INT8)
    return serialize(session, Draft(builder, network, parser, config), request)

"""What TensorRT made of a quantized model."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from trtsurgeon.runtime.loading import EngineFile, load_engine
from trtsurgeon.runtime.machine import pick_runtime
from trtsurgeon.runtime.session import session_of


def engine_layers(path: Path) -> list[dict[str, Any]]:
    session = session_of(pick_runtime(None))
    engine = load_engine(session, EngineFile(path))
    form = session.trt.LayerInformationFormat.JSON
    text = engine.create_engine_inspector().get_engine_information(form)
    return list(json.loads(text, strict=False)["Layers"])  # 8.6 leaves control characters in


def count_layers(layers: list[dict[str, Any]]) -> dict[str, int]:
    """A convolution runs in INT8 if its weights are. Siblings may be merged into one."""

    def is_int8(layer: dict[str, Any]) -> bool:
        return bool(layer.get("Weights", {}).get("Type") == "Int8")

    def is_convolution(layer: dict[str, Any]) -> bool:
        kinds = f"{layer['LayerType']} {layer.get('ParameterType')}".lower()
        return "convolution" in kinds or "correlation" in kinds

    convolutions = list(filter(is_convolution, layers))
    return {
        "layers": len(layers),
        "convolutions": len(convolutions),
        "int8_convolutions": sum(map(is_int8, convolutions)),
        "reformats": sum(layer["LayerType"] == "Reformat" for layer in layers),
    }

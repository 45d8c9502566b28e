"""Holding TensorRT 8 to the graph's types. Left alone, it picks each precision itself."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

_REGION = "{ForeignNode["


def pin_layers(
    trt: Any, network: Any, config: Any, singles: Collection[str], halves: Collection[str]
) -> None:
    config.set_flag(trt.BuilderFlag.FP16)
    config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
    floats = (trt.float32, trt.float16)
    types = dict.fromkeys(singles, trt.float32) | dict.fromkeys(halves, trt.float16)
    for layer in map(network.get_layer, range(network.num_layers)):
        inputs = (layer.get_input(index) for index in range(layer.num_inputs))
        read = [types.get(t.name, t.dtype) for t in inputs if t is not None and t.dtype in floats]
        is_cast = layer.type == trt.LayerType.IDENTITY
        written = []
        for index in range(layer.num_outputs):
            tensor = layer.get_output(index)
            if tensor.dtype in floats and not tensor.is_shape_tensor:
                # The parser's helper layers are not in the graph, and follow their input.
                usual = read[0] if read and not is_cast else tensor.dtype
                written.append(types.setdefault(tensor.name, usual))
                layer.set_output_type(index, written[-1])
        # On a plugin a precision would bind every input, integers too, so its outputs decide.
        if is_cast or layer.type.name in ("PLUGIN_V2", "NMS"):
            continue
        if written or (read and layer.type == trt.LayerType.ELEMENTWISE):
            layer.precision = (written or read)[0]


def region_selector(trt: Any, rounded: list[str]) -> Any:
    """Gives FP32 inputs and outputs to each region that its graph compiler fuses.

    All floats at a region's border have one type, whatever is pinned, so half would round the boxes
    and scores among them. Regions that leave no such choice are added to `rounded`.
    """

    def is_exact(layer: Any, choice: Any) -> bool:
        ends = map(choice.get_algorithm_io_info, range(layer.num_inputs + layer.num_outputs))
        return all(end.dtype != trt.float16 for end in ends)

    def select(_: Any, layer: Any, choices: list[Any]) -> list[int]:
        places = list(range(len(choices)))
        if not layer.name.startswith(_REGION):
            return places
        exact = [place for place in places if is_exact(layer, choices[place])]
        if not exact:
            rounded.append(layer.name)
        return exact or places

    methods = {"select_algorithms": select, "report_algorithms": lambda *_: None}
    return type("Selector", (trt.IAlgorithmSelector,), methods)()

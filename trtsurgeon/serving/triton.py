"""An engine's interface as a config.pbtxt for Triton's TensorRT backend."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from google.protobuf.text_encoding import CEscape

from trtsurgeon.errors import BadInput
from trtsurgeon.runtime.loading import EngineInfo
from trtsurgeon.runtime.tensors import EngineTensor, Lengths

_TYPES = {
    "float32": "FP32",
    "float16": "FP16",
    **{name: name.upper() for name in ("bf16", "bool", "uint8", "int8", "int32", "int64")},
}
# From the inputs' shapes to the outputs', with -1 where the data decides; None if they conflict.
ShapeRule = Callable[[dict[str, Lengths]], Mapping[str, Lengths] | None]


@dataclass(frozen=True)
class Batching:
    largest: int = 0  # Triton's max_batch_size; 0 leaves every axis to the client
    obstacle: str | None = None


def find_batching(info: EngineInfo, output_shapes: ShapeRule) -> Batching:
    """Triton joins requests along the first axis, and deals each output out along it again.

    A first axis that merely varies, as a list of detections does, would give one client another's
    rows. So each output has to follow the batch size, in that axis alone.
    """
    profiles = {tensor.name: tensor.profile for tensor in info.inputs if tensor.profile}
    for name, profile in profiles.items():
        if profile.min[:1] != (1,) or profile.max[0] == 1:
            return Batching(
                obstacle=f"The first axis of '{name}' does not range from 1 upwards. Export the "
                "model with an open batch axis, and build with --min-shapes and --max-shapes."
            )
    if not profiles:
        return Batching(obstacle="The engine has no inputs.")
    largest = min(profile.max[0] for profile in profiles.values())
    sizes = sorted({1, 2, largest})
    seen = [
        output_shapes({name: (size, *profile.opt[1:]) for name, profile in profiles.items()})
        for size in sizes
    ]
    for tensor in info.outputs:
        found = [shapes[tensor.name] if shapes else () for shapes in seen]
        if -1 in found[0] or found != [(size, *found[0][1:]) for size in sizes]:
            return Batching(
                obstacle=f"The output '{tensor.name}' does not have one entry of a fixed size for "
                "each image. `replace --end-to-end` or `--add-nms` gives outputs that do."
            )
    return Batching(largest)


def check_instances(info: EngineInfo, instances: int) -> None:
    """Instances share an engine of fixed shapes. Any other is loaded again, into one runtime."""
    is_embedded = info.note is not None and info.note.embedded and info.note.plugins
    if instances > 1 and is_embedded and any(-1 in t.shape for t in (*info.inputs, *info.outputs)):
        raise BadInput(
            "Triton would load this engine again for each instance, and a runtime takes the plugin "
            "library inside it only once. Build without --embed-plugins, leave out --instances, or "
            "serve an end-to-end engine with --backend python."
        )


def model_config(name: str, info: EngineInfo, batching: Batching, instances: int) -> str:
    lines = [
        f"name: {quoted(name)}",
        'platform: "tensorrt_plan"',
        f"max_batch_size: {batching.largest}",
        *(_tensor("input", tensor, batching) for tensor in info.inputs),
        *(_tensor("output", tensor, batching) for tensor in info.outputs),
        f"instance_group {{ kind: KIND_GPU count: {instances} }}",
        *(["dynamic_batching { }"] if batching.largest else []),
    ]
    return "\n".join(lines) + "\n"


def _tensor(side: str, tensor: EngineTensor, batching: Batching) -> str:
    shape = tensor.shape
    if tensor.profile:
        ends = zip(tensor.profile.min, tensor.profile.max, strict=True)
        shape = tuple(least if least == most else -1 for least, most in ends)
    if not shape or 0 in shape or tensor.dtype not in _TYPES:
        raise BadInput(
            f"Triton cannot serve the {side} '{tensor.name}', which is {tensor.dtype} of shape "
            f"{list(shape)}. Export the model with another type there, or with an axis of length 1."
        )
    dims = shape[1:] if batching.largest else shape
    fields = [
        f"name: {quoted(tensor.name)}",
        f"data_type: TYPE_{_TYPES[tensor.declared or tensor.dtype]}",
        f"dims: {list(dims or [1])}",
        *([] if dims else ["reshape { shape: [] }"]),  # its spelling of one number per image
    ]
    return block(side, *fields)


def block(name: str, *fields: str) -> str:
    return "\n  ".join([f"{name} {{", *fields]) + "\n}"


def quoted(text: str) -> str:
    return f'"{CEscape(text.encode(), as_utf8=False)}"'

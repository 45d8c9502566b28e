"""What each release of TensorRT can take."""

from __future__ import annotations

from trtsurgeon.engine.machine import is_legacy, runtime_title
from trtsurgeon.lowering.target import Target


def target_of(runtime: str, version: str) -> Target:
    title = runtime_title(runtime, version)
    release = tuple(int(part) for part in version.split(".")[:2])
    if runtime == "rtx":
        return Target(title, 22, inner_data_dependence=False)
    if is_legacy(runtime, version):
        return Target(
            title,
            17,
            strongly_typed=False,
            plugin_size_tensors=False,
            embeds_plugins=release >= (8, 6),
            computed_k=release >= (8, 6),
        )
    return Target(title, 20)


# Where none is installed, `inspect` assumes little of what is optional.
ANY_TENSORRT = Target("TensorRT", 20, computed_k=False)

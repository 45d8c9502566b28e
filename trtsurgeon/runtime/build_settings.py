"""The settings of a build, which the engine's metadata records."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from trtsurgeon.errors import BadInput
from trtsurgeon.runtime.tensors import Profile

MOST_AUX_STREAMS = 7


@dataclass(frozen=True)
class BuildSettings:
    """With the model and the TensorRT, all that it takes to build an engine again."""

    fp16: bool = False
    keep_fp32: tuple[str, ...] = ()
    profiles: Mapping[str, Profile] = field(default_factory=dict)  # of the dynamic inputs
    workspace: int | str | None = None  # as it was typed
    optimization_level: int | None = None
    embed_plugins: bool = False
    plan: str = "tensorrt"  # or "chain"
    aux_streams: int | None = None  # None leaves their number to TensorRT

    def __post_init__(self) -> None:
        _parse_size(self.workspace)
        if self.optimization_level not in (None, *range(6)):
            raise BadInput("--optimization-level runs from 0 to 5.")
        if self.aux_streams not in (None, *range(MOST_AUX_STREAMS + 1)):
            raise BadInput(f"--aux-streams runs from 0 to {MOST_AUX_STREAMS}.")

    @property
    def workspace_bytes(self) -> int | None:
        return _parse_size(self.workspace)

    @property
    def varying(self) -> dict[str, Profile]:
        return {name: each for name, each in self.profiles.items() if each.min != each.max}

    def flags(self) -> list[str]:
        """As arguments of `trtsurgeon build`."""
        words = ["--fp16", "--plan", self.plan] if self.fp16 else []
        for pattern in self.keep_fp32:
            words += ["--keep-fp32", pattern]
        for name, profile in self.profiles.items():
            for end in ("min", "opt", "max") if name in self.varying else ("opt",):
                words += [f"--{end}-shapes", f"{name}:{'x'.join(map(str, getattr(profile, end)))}"]
        if self.workspace is not None:
            words += ["--workspace", str(self.workspace)]
        if self.optimization_level is not None:
            words += ["--optimization-level", str(self.optimization_level)]
        if self.aux_streams is not None:
            words += ["--aux-streams", str(self.aux_streams)]
        return [*words, "--embed-plugins"] if self.embed_plugins else words


def _parse_size(size: int | str | None) -> int | None:
    if size is None:
        return None
    parsed = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([KMG])(?:I?B)?)?\s*", str(size).upper())
    if parsed is None:
        raise BadInput(f"--workspace cannot read {size!r}. Give MiB, or a size such as 512M or 2G.")
    return int(float(parsed[1]) * 1024 ** (1 + "KMG".index(parsed[2] or "M")))

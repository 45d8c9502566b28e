"""Our declarations against NVIDIA's headers, when TENSORRT_INCLUDE_DIR names them (8.5 and later)."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.graphs import ROOT

HEADERS = os.environ.get("TENSORRT_INCLUDE_DIR")
CUDA = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include")
pytestmark = pytest.mark.skipif(not HEADERS, reason="TENSORRT_INCLUDE_DIR is not set")

CLASSES = {
    "v2": {"Plugin": "IPluginV2DynamicExt", "Creator": "IPluginCreator"},
    "v3": {"Plugin": "IPluginV3", "Creator": "IPluginCreatorV3One"}
    | {name: f"IPluginV3One{name}" for name in ("Core", "Build", "Runtime")},
}
MEMBERS = {
    ("PluginField", "PluginField"): "name data type length",
    ("FieldCollection", "PluginFieldCollection"): "count=nbFields fields",
    ("DimsExprs", "DimsExprs"): "rank=nbDims lengths=d",
    ("V::TensorDesc", "PluginTensorDesc"): "dims dims.lengths=dims.d type format scale",
    ("V::DynamicTensorDesc", "DynamicPluginTensorDesc"): "desc min max",
}
ENUMS = {
    ("DataType", "DataType"): "Float Half Int32 Bool",
    ("Format", "TensorFormat"): "Linear Chw2 Hwc8 Chw4 Chw16 Chw32 Hwc Hwc16",
    ("FieldType", "PluginFieldType"): "Float32 Int32",
    (
        "Arithmetic",
        "DimensionOperation",
    ): "Sum Product=Prod Max Min Difference=Sub FloorDiv=Floor_Div CeilDiv=Ceil_Div",
}


def pairs(names):
    return [(name.split("=")[0], name.split("=")[-1]) for name in names.split()]


def test_sizes_offsets_values_and_slots():
    major = re.search(
        r"(?:NV_TENSORRT_MAJOR|TRT_MAJOR_ENTERPRISE) (\d+)",
        Path(HEADERS, "NvInferVersion.h").read_text(),
    )[1]
    version = "v2" if major == "8" else "v3"
    lines = ["#include <NvInferRuntime.h>", f'#include "tensorrt/abi_{version}.h"']
    lines += [
        "using namespace trtsurgeon;",
        f"namespace nv = nvinfer1; namespace trtsurgeon::abi {{ namespace V = {version}; }}",
    ]
    for (ours, theirs), members in MEMBERS.items():
        lines.append(f"static_assert(sizeof(trtsurgeon::abi::{ours}) == sizeof(nv::{theirs}));")
        lines += [
            f"static_assert(offsetof(trtsurgeon::abi::{ours}, {a}) == offsetof(nv::{theirs}, {b}));"
            for a, b in pairs(members)
        ]
    for (ours, theirs), values in ENUMS.items():
        lines += [
            f"static_assert(int({ours}::{a}) == int(nv::{theirs}::k{b.upper()}));"
            for a, b in pairs(values)
        ]
    # The compiler's dump names no pure function's slot, so every function gets a body.
    for folder, copy in (
        (Path(HEADERS), "theirs"),
        (ROOT / "plugins" / "tensorrt", "ours/tensorrt"),
    ):
        Path(copy).mkdir(parents=True)
        for header in folder.glob("*.h"):
            text = re.sub(r"(noexcept|const|override|\))(\s*)= 0;", r"\1;", header.read_text())
            Path(copy, header.name).write_text(
                re.sub(r"inline \w+::~\w+\(\) noexcept = default;", "", text)
            )
    Path("check.cpp").write_text("\n".join(lines))
    includes = [f"-I{folder}" for folder in ("ours", "theirs", HEADERS, ROOT / "plugins", CUDA)]
    subprocess.run(
        ["g++", "-std=c++20", "-w", "-c", "-fdump-lang-class=classes", *includes, "check.cpp"],
        check=True,
    )

    def slots(name):
        table = re.search(rf"Vtable for {name}\n.*\n((?:\d+ .*\n)+)", Path("classes").read_text())[
            1
        ]
        return [
            re.sub(r".*::|(?<=~).*", "", re.sub(r".*::", "", line))
            for line in table.splitlines()[2:]
        ]

    for ours, theirs in CLASSES[version].items():
        mine = [
            re.sub(r"^implicit(.)", lambda m: m[1].lower(), slot)
            for slot in slots(f"trtsurgeon::abi::{version}::{ours}")
        ]
        assert mine == slots(f"nvinfer1::(?:v_1_0::)?{theirs}")
    registry = slots("nvinfer1::IPluginRegistry")
    place = max(i for i, slot in enumerate(registry) if slot == "registerCreator")
    assert (
        f'"libnvinfer.so.{major}", {str(major == "8").lower()}, {place},'
        in (ROOT / "plugins/tensorrt/library.cpp").read_text()
    )

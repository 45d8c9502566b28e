"""Sizes, offsets, enum values and virtual table slots, as g++ finds them in C++ declarations.

To record a release of TensorRT in tests/abi.tsv:

    python -m tests.support.abi TensorRT/include
"""

import csv
import re
import subprocess
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).parents[1]
PLUGINS = TESTS.parent / "plugins"
TABLE = TESTS / "abi.tsv"

# Our name, NVIDIA's name, and members as `ours=theirs` where the two differ.
# A is our namespace abi, and V that of the interface within it.
_STRUCTS = [
    ("A::PluginField", "PluginField", "name data type length"),
    ("A::FieldCollection", "PluginFieldCollection", "count=nbFields fields"),
    ("A::DimsExprs", "DimsExprs", "rank=nbDims lengths=d"),
    ("V::TensorDesc", "PluginTensorDesc", "dims dims.lengths=dims.d type format scale"),
    ("V::DynamicTensorDesc", "DynamicPluginTensorDesc", "desc min max"),
    ("V::ExprBuilder", "IExprBuilder", "implementation=mImpl"),
    ("A::Handle<void>", "IDimensionExpr", "implementation=mImpl"),
]
_V3_STRUCTS = [
    ("V::DynamicTensorDesc", "DynamicPluginTensorDesc", "opt"),
    ("V::InterfaceInfo", "InterfaceInfo", "kind major minor"),
]
_ENUMS = [
    ("DataType", "DataType", "Float Half Int32 Bool"),
    ("Format", "TensorFormat", "Linear Chw2 Hwc8 Chw4 Chw16 Chw32 Hwc Hwc16"),
    ("FieldType", "PluginFieldType", "Float32 Int32"),
    ("Arithmetic", "DimensionOperation", "Sum Product=Prod Max Min Difference=Sub"),
    ("Arithmetic", "DimensionOperation", "FloorDiv=Floor_Div CeilDiv=Ceil_Div"),
]
_V3_ENUMS = [
    ("DataType", "DataType", "Int64"),
    ("V::Capability", "PluginCapabilityType", "Core Build Runtime"),
    ("V::Phase", "TensorRTPhase", "Build Runtime"),
]
# TensorRT calls these, so our tables must be whole.
IMPLEMENTED = {
    "v2": {"Plugin": "IPluginV2DynamicExt", "Creator": "IPluginCreator"},
    "v3": {"Plugin": "IPluginV3", "Creator": "IPluginCreatorV3One"}
    | {name: f"IPluginV3One{name}" for name in ("Core", "Build", "Runtime")},
}
_CALLED = {"DimensionExpr": "VDimensionExpr", "ExprBuilder": "VExprBuilder"}


def interface_of(release):
    return "v2" if release.startswith("8.") else "v3"


def pairs(names):
    return [(name.split("=")[0], name.split("=")[-1]) for name in names.split()]


def _expressions(interface):
    """Each fact's name, with its value in our declarations and in NVIDIA's."""
    is_v3 = interface == "v3"
    for ours, theirs, members in _STRUCTS + (_V3_STRUCTS if is_v3 else []):
        yield f"size of {theirs}", f"sizeof({ours})", f"sizeof({theirs})"
        for a, b in pairs(members):
            yield f"offset of {theirs}.{b}", f"offsetof({ours}, {a})", f"offsetof({theirs}, {b})"
    for ours, theirs, values in _ENUMS + (_V3_ENUMS if is_v3 else []):
        for a, b in pairs(values):
            yield f"value of {theirs}.{b.upper()}", f"{ours}::{a}", f"{theirs}::k{b.upper()}"


def measure(headers, preamble, expressions, classes):
    """`classes` maps the names to report to patterns for the compiler's names."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # The compiler's dump names no pure function's slot, so none stays pure.
        (folder / "tensorrt").mkdir()
        for header in headers.glob("*.h"):
            text = re.sub(r"(noexcept|const|override|\))(\s*)= 0;", r"\1;", header.read_text())
            text = re.sub(r"inline \w+::~\w+\(\) noexcept = default;", "", text)
            (folder / "tensorrt" / header.name).write_text(text)
        prints = "".join(f'printf("%d\\n", int({value}));' for value in expressions.values())
        (folder / "facts.cpp").write_text(f"#include <cstdio>\n{preamble}\nint main() {{{prints}}}")
        includes = [f"-I{path}" for path in (folder, folder / "tensorrt", PLUGINS, TESTS / "fuzz")]
        flags = ["-std=c++20", "-w", "-fno-access-control", "-fdump-lang-class=classes"]
        lax = "-Wl,--unresolved-symbols=ignore-all"
        subprocess.run(["g++", *flags, lax, *includes, "facts.cpp"], cwd=folder, check=True)
        printed = subprocess.run([folder / "a.out"], capture_output=True, text=True, check=True)
        dump = (folder / "classes").read_text()
    facts = dict(zip(expressions, printed.stdout.split(), strict=True))
    for reported, pattern in classes.items():
        table = re.search(rf"Vtable for {pattern}\n.*\n((?:\d+ .*\n)+)", dump)[1]
        for slot, line in enumerate(table.splitlines()[2:]):
            function = re.sub(r"~.*", "destructor", line.rpartition("::")[2])
            function = re.sub(r"^implicit(.)", lambda found: found[1].lower(), function)
            fact = f"slot of {reported}.{function}"
            facts[fact] = f"{facts.get(fact, '')} {slot}".strip()  # overloads share a name
    return facts


def our_facts(interface):
    length = "int" if interface == "v2" else "long int"
    preamble = f"""#include "tensorrt/abi_{interface}.h"
        using namespace trtsurgeon;
        namespace A = trtsurgeon::abi;
        namespace V = A::{interface};
        static_assert(sizeof(A::DimensionExpr<{length}>) + sizeof(A::ExprBuilder<{length}>));"""
    expressions = {fact: ours for fact, ours, _ in _expressions(interface)}
    classes = {b: f"trtsurgeon::abi::{interface}::{a}" for a, b in IMPLEMENTED[interface].items()}
    classes |= {b: f"trtsurgeon::abi::{a}<{length}>" for a, b in _CALLED.items()}
    facts = measure(PLUGINS / "tensorrt", preamble, expressions, classes)
    if interface == "v2":
        del facts["slot of VExprBuilder.declareSizeTensor"]  # never called there
    return facts


def their_facts(headers):
    """The release, such as "10.3", and its facts."""
    text = (headers / "NvInferVersion.h").read_text()
    release = ".".join(
        re.search(rf"(?:NV_TENSORRT_{part}|TRT_{part}_ENTERPRISE) (\d+)", text)[1]
        for part in ("MAJOR", "MINOR")
    )
    interface = interface_of(release)
    names = [*IMPLEMENTED[interface].values(), *_CALLED.values(), "IPluginRegistry"]
    facts = measure(
        headers,
        "using cudaEvent_t = void*;\n#include <NvInferRuntime.h>\nusing namespace nvinfer1;",
        {fact: theirs for fact, _, theirs in _expressions(interface)},
        {name: f"nvinfer1::(?:v_1_0::|apiv::)?{name}" for name in names},
    )
    unused = re.compile(r"IPluginRegistry\.(?!registerCreator)")
    return release, {fact: value for fact, value in facts.items() if not unused.search(fact)}


def recorded(path=TABLE):
    """The facts of each release."""
    with path.open(newline="") as file:
        (_, *releases), *rows = csv.reader(file, delimiter="\t")
    return {
        release: {row[0]: row[column] for row in rows if row[column] != "-"}
        for column, release in enumerate(releases, 1)
    }


def record(path, release, found):
    table = recorded(path) | {release: found}
    releases = sorted(table, key=lambda release: list(map(int, release.split("."))))
    facts = dict.fromkeys(fact for release in releases for fact in table[release])
    rows = [[fact, *(table[release].get(fact, "-") for release in releases)] for fact in facts]
    with path.open("w", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerows([["fact", *releases], *rows])


if __name__ == "__main__":
    record(TABLE, *their_facts(Path(sys.argv[1])))

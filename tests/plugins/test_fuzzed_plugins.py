"""The plugins' parsers and checks on damaged input, under AddressSanitizer and UBSan.

TRTSURGEON_FUZZ_ROUNDS scales the run.
"""

import os
import re
import struct
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from tests.support import cases, chains, host
from tests.support.graphs import ROOT
from trtsurgeon import ops

pytestmark = pytest.mark.heavy

ROUNDS = 40 * int(os.environ.get("TRTSURGEON_FUZZ_ROUNDS", 24))
SAMPLES_PER_OP = 6
PLUGINS, FUZZ = ROOT / "plugins", ROOT / "tests" / "fuzz"
COMPILE = [
    *("g++", "-std=c++20", "-g1", "-D_GLIBCXX_ASSERTIONS", "-fno-pie", "-no-pie"),
    *("-fsanitize=address,undefined", "-fno-sanitize-recover=all", f"-I{PLUGINS}", f"-I{FUZZ}"),
]


def compile_fuzzer():
    """As one file, since most of each file's time would go to the same standard templates."""
    sources = [FUZZ / "plugins.cpp", PLUGINS / "tensorrt/layer.cpp", *PLUGINS.glob("ops/*.cpp")]
    sources += [PLUGINS / "chain" / f"{name}.cpp" for name in ("plan", "sizes", "order", "pairs")]
    texts = {path: path.read_text() for path in sorted(sources)}
    descriptors = [path for path, text in texts.items() if "CatalogEntry const" in text]
    lines = [line for text in texts.values() for line in re.findall("^#include .*", text, re.M)]
    lines += [f'#include "{path}"' for path in texts if path not in descriptors]
    for path in descriptors:  # their private names may be the same
        lines.append(f"namespace in_{path.stem} {{")
        lines.append("namespace trtsurgeon { using namespace ::trtsurgeon; }")
        lines.append(f'#include "{path}"\n}}')
    Path("all.cpp").write_text("\n".join(lines))
    without_kernels = "-Wl,--unresolved-symbols=ignore-all"  # nothing here launches one
    subprocess.run([*COMPILE, "all.cpp", without_kernels, "-o", "fuzz"], check=True)
    return "./fuzz"


def stored(attributes):
    """As docs/formats.md describes it."""
    content = b"SURG" + struct.pack("<2I", 1, len(attributes))
    for name, values in attributes.items():
        kind, dtype = (1, "<f4") if values.dtype.kind == "f" else (5, "<i4")
        content += struct.pack(f"<I{len(name)}s2I", len(name), name.encode(), kind, values.size)
        content += values.astype(dtype).tobytes()
    return content


def sample(generate, seed):
    op, arrays = generate(np.random.default_rng(seed))
    shapes = (str(number) for array in arrays for number in (array.ndim, *array.shape))
    return " ".join([op.op_type, stored(host.attributes_of(op)).hex(), *shapes])


def test_damaged_attributes_and_shapes_are_refused_or_harmless():
    lines = [sample(g, seed) for g in cases.GENERATORS for seed in range(SAMPLES_PER_OP)]
    kinds = [chains.tangle, *(partial(chains.one_step, kind) for kind in chains.KINDS)]
    lines += [sample(generate, 0) for generate in kinds]
    done = subprocess.run(
        [compile_fuzzer(), str(ROUNDS)], input="\n".join(lines), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    results = [line.split() for line in done.stdout.splitlines()]
    assert {name for name, _ in results} == set(ops.OPS)
    # Damage that is always refused, or never, would try only one side of the checks.
    assert all(ROUNDS / 20 < int(accepted) < ROUNDS * 0.8 for _, accepted in results), results

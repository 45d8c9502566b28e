"""DeepStream's layouts, and a stand-in for nvinfer that calls a parser by them.

To record a release in tests/abi_deepstream.tsv:

    python -m tests.support.deepstream deepstream/sources/includes
"""

import ctypes
import re
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.support import abi
from trtsurgeon.runtime.machine import library_path

TABLE = abi.TESTS / "abi_deepstream.tsv"
LAYER, OBJECT = "NvDsInferLayerInfo", "NvDsInferObjectDetectionInfo"
NETWORK, SETTINGS = "NvDsInferNetworkInfo", "NvDsInferParseDetectionParams"
_TYPES = {"float32": "FLOAT", "float16": "HALF", "int32": "INT32", "int8": "INT8"}
# The header also declares how to build engines, which a parser has no use for.
_TENSORRT = """namespace nvinfer1 {
    class INetworkDefinition; class IBuilder; class IBuilderConfig; class ICudaEngine;
    class IPluginFactory; enum class DataType; }"""


def _expressions(release):
    """Each fact's name, with its value in our declarations and in NVIDIA's."""
    has_angle = int(release.split(".")[0]) >= 9
    box = "classId left top width height score=detectionConfidence"
    structs = [
        (
            "Layer",
            LAYER,
            "type=dataType dims.count=inferDims.numElements name=layerName data=buffer",
        ),
        ("Network", NETWORK, "width height"),
        (
            "Settings",
            SETTINGS,
            "classes=numClassesConfigured thresholds=perClassPreclusterThreshold",
        ),
        ("Object", OBJECT, f"{box} angle=rotation_angle")
        if has_angle
        else ("ObjectBefore9", OBJECT, box),
    ]
    for ours, theirs, members in structs:
        if theirs != SETTINGS:  # we declare only its start
            yield f"size of {theirs}", f"sizeof({ours})", f"sizeof({theirs})"
        for a, b in abi.pairs(members):
            yield f"offset of {theirs}.{b}", f"offsetof({ours}, {a})", f"offsetof({theirs}, {b})"
    for name in ("Float", "Half", "Int32"):
        yield f"value of {name.upper()}", f"DataType::{name}", name.upper()


def our_facts(release):
    preamble = (
        '#include <cstddef>\n#include "deepstream/abi.h"\nusing namespace trtsurgeon::deepstream;'
    )
    expressions = {fact: ours for fact, ours, _ in _expressions(release)}
    return abi.measure(abi.PLUGINS / "deepstream", preamble, expressions, {})


def their_facts(headers):
    """The release, such as "9.1", and its facts."""
    text = (headers / "nvds_version.h").read_text()
    release = ".".join(re.search(rf"VERSION_{n} (\d+)", text)[1] for n in ("MAJOR", "MINOR"))
    with tempfile.TemporaryDirectory() as folder:
        for name in ("nvdsinfer.h", "nvdsinfer_custom_impl.h"):
            shutil.copy(headers / name, folder)
        for name in ("NvInfer.h", "NvInferRuntime.h", "NvOnnxParser.h"):
            Path(folder, name).touch()
        preamble = f'#include <cstddef>\n{_TENSORRT}\n#include "nvdsinfer_custom_impl.h"'
        expressions = {fact: theirs for fact, _, theirs in _expressions(release)}
        return release, abi.measure(Path(folder), preamble, expressions, {})


def parse(parser, release, outputs, size, thresholds):
    """Rows of class, left, top, width, height, score and any angle; None if the parser fails.

    `outputs` are one frame's, and `size` is the network's width and height. All is laid out by the
    recorded facts, and nothing by our declarations.
    """
    facts = {fact: int(value) for fact, value in abi.recorded(TABLE)[release].items()}

    def packed(struct, **members):
        content = bytearray(facts.get(f"size of {struct}", 64))
        for member, value in members.items():
            start = facts[f"offset of {struct}.{member.replace('_', '.')}"]
            content[start : start + value.nbytes] = value.tobytes()
        return content

    def vector(array):
        return np.uint64([array.ctypes.data, *[array.ctypes.data + array.nbytes] * 2])

    names = {name: np.frombuffer(f"{name}\0".encode(), np.uint8) for name in outputs}
    arrays = {name: np.ascontiguousarray(array) for name, array in outputs.items()}
    layers = b"".join(
        packed(
            LAYER,
            dataType=np.int32(facts.get(f"value of {_TYPES[array.dtype.name]}", -1)),
            inferDims_numElements=np.uint32(array.size),
            layerName=np.uint64(names[name].ctypes.data),
            buffer=np.uint64(array.ctypes.data),
        )
        for name, array in arrays.items()
    )
    layers, thresholds = np.frombuffer(layers, np.uint8), np.float32(thresholds)
    network = packed(NETWORK, width=np.uint32(size[0]), height=np.uint32(size[1]))
    settings = packed(
        SETTINGS,
        numClassesConfigured=np.uint32(len(thresholds)),
        perClassPreclusterThreshold=vector(thresholds),
    )
    objects = np.zeros(3, np.uint64)
    given = (
        vector(layers),
        np.frombuffer(network, np.uint8),
        np.frombuffer(settings, np.uint8),
        objects,
    )
    function = getattr(ctypes.CDLL(str(library_path())), parser)
    function.restype = ctypes.c_bool
    if not function(*(ctypes.c_void_p(each.ctypes.data) for each in given)):
        return None
    content = ctypes.string_at(int(objects[0]), int(objects[1] - objects[0]))
    words = np.frombuffer(content, np.float32).reshape(-1, facts[f"size of {OBJECT}"] // 4)
    return np.column_stack([words[:, 0].view(np.uint32), words[:, 1:]])


if __name__ == "__main__":
    abi.record(TABLE, *their_facts(Path(sys.argv[1])))

import importlib.util
from functools import cache
from pathlib import Path

import pytest
from google.protobuf import text_format

from benchmarks.triton_server import LOOPBACK, WHEELS

needs_triton = pytest.mark.skipif(not WHEELS.exists(), reason="`make triton` installs the server.")


def client_of(port):
    """Triton's own. It belongs to the thread that made it."""
    from tritonclient.http import InferenceServerClient

    return InferenceServerClient(f"{LOOPBACK}:{port}")


@cache
def _schema():
    """Loaded by itself, since its package would import gRPC."""
    package = Path(importlib.util.find_spec("tritonclient").origin).parent
    spec = importlib.util.spec_from_file_location("schema", package / "grpc/model_config_pb2.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def parse_config(text):
    """A config.pbtxt, read by Triton's own schema. Unknown fields and values are errors."""
    return text_format.Parse(text, _schema().ModelConfig())


def type_name(tensor):
    return _schema().DataType.Name(tensor.data_type)

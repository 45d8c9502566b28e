"""Libraries inside an engine, which run as it is loaded.

TensorRT has a switch against them, but TensorRT-RTX 1.7 runs a plugin library whatever it says.
"""

from __future__ import annotations

import re

# The header of an ELF shared object for x86-64 or AArch64. GPU code is ELF of another kind.
_HOST_LIBRARY = re.compile(rb"\x7fELF.{12}\x03\x00[\x3e\xb7]\x00", re.DOTALL)


def holds_host_library(engine: bytes) -> bool:
    return _HOST_LIBRARY.search(engine) is not None

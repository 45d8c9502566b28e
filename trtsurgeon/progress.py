"""The logger through which long work reports its progress."""

from __future__ import annotations

import logging

# The command line shows each INFO record as its status line, and DEBUG records under -v.
# A record with `extra={"steps": (done, total)}` also gets a bar.
log = logging.getLogger("trtsurgeon")
log.addHandler(logging.NullHandler())

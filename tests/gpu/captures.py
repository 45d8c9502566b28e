"""Making the capture of a CUDA graph fail, as another thread can."""

import pytest

import trtsurgeon
from trtsurgeon.runtime.execution import Execution


def spoil_next_capture(monkeypatch):
    enqueue = Execution._enqueue

    def spoil(execution, stream):
        monkeypatch.setattr(Execution, "_enqueue", enqueue)
        with pytest.raises(trtsurgeon.MachineLacks):
            stream.wait()  # which no capture allows
        return enqueue(execution, stream)

    monkeypatch.setattr(Execution, "_enqueue", spoil)

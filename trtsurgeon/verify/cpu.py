from trtsurgeon.ops.cpu import Run, cpu_runner

__all__ = ["Run", "cpu_runner"]

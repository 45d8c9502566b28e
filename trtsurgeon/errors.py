"""Failures that a user can act on. Each message names the cause and the cure."""


class SurgeonError(Exception):
    """The base of every error that trtsurgeon raises on purpose."""

    exit_code = 2


class BadInput(SurgeonError):
    """A file or an argument cannot be used."""


class MachineLacks(SurgeonError):
    """This machine has no TensorRT, no GPU, or something else that the work needs."""

    exit_code = 4

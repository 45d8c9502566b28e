"""Changing the batch and the size of an export that has them fixed."""

from trtsurgeon.reshaping.advice import fitting_size, rounded_up
from trtsurgeon.reshaping.changing import reshape
from trtsurgeon.reshaping.interface import has_open_size, image_input, share_batch
from trtsurgeon.reshaping.wanted import ANY, Wanted

__all__ = [
    "ANY",
    "Wanted",
    "fitting_size",
    "has_open_size",
    "image_input",
    "reshape",
    "rounded_up",
    "share_batch",
]

"""What a model's outputs mean, read from its graph and its metadata."""

from trtsurgeon.heads.overrides import Overrides
from trtsurgeon.heads.reading import read_heads
from trtsurgeon.pipeline import BOX_FORMATS, Field, Head, Role

__all__ = ["BOX_FORMATS", "Field", "Head", "Overrides", "Role", "read_heads"]

"""What a model's outputs mean, read from its graph and its metadata."""

from trtsurgeon.heads.head import BOX_FORMATS, Field, Head, Role
from trtsurgeon.heads.overrides import Overrides
from trtsurgeon.heads.reading import read_heads

__all__ = ["BOX_FORMATS", "Field", "Head", "Overrides", "Role", "read_heads"]

"""Finding where a difference starts: in a rewrite, in half precision, or inside an engine."""

"""Passes that spell each node in a form that the parser knows, and reads correctly."""

"""Data sets and mAP, and INT8 models that keep it."""

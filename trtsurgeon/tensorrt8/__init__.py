"""The workarounds that only TensorRT 8 needs.

To drop that release, delete this package, its calls in builder/, and the uses of `is_legacy`.
"""

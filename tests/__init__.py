import trtsurgeon  # noqa: F401, since it turns onnxruntime's telemetry off before that is imported

"""Passes that decide which layers run in FP16, in INT8 and in FP32."""

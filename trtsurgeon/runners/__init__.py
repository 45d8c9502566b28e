"""Running what a command is given: an engine in a child process, or an ONNX model on the CPU."""

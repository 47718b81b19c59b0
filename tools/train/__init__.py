"""Training commands that write an ONNX file."""

"""ONNX model files, and low-latency inference for real-time loops."""

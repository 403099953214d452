"""Whole models in files: rawfuse's own, and ONNX."""

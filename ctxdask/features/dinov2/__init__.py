"""DINOv2 (Oquab et al. 2023), run from the publisher's weights: by ONNX Runtime, or by PyTorch on a GPU."""

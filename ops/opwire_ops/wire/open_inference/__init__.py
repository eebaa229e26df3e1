"""The Open Inference Protocol (KServe's v2), with Triton's extension for binary tensors."""

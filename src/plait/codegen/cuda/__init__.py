"""Loop structure for CUDA GPUs: which thread runs which steps of a kernel's loops, and how threads combine results."""

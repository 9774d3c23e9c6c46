"""Turns plans into LLVM IR. Only the target subpackages know a loop structure."""

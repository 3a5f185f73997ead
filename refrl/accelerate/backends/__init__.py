"""Runs a recorded graph: compiled for the CPU, or as a CUDA graph."""

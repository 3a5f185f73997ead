"""Offline data: Minari datasets, D4RL-layout files and the demos, as TorchRL transitions."""

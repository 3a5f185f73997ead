"""Environments: building them from the config, and stepping several side by side."""

from refrl.envs.build import build_single as build_single  # recorded datasets name this path

"""From a command line to a session: Hydra, checks, presets, resume and exit status."""

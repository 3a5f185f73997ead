"""One run: the script's interface, its life cycle, checkpoints and evaluations."""

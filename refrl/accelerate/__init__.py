"""Runs an ordinary function (losses, backward, optimiser, targets) as one graph."""

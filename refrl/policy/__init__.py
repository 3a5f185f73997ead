"""A trained policy: exporting it, and playing episodes with it."""

"""Commands on finished runs. No training script needs them."""

"""Replay: TorchRL's buffer, with a storage that knows which step follows which."""

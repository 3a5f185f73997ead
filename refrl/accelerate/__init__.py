"""Runs an ordinary function (losses, backward, optimiser, targets) as one compiled graph.

`function` is the entry. `layout` flattens the arguments, `trace` records the graph during a
`dry_run`, and `watch` notices Python state that a graph would freeze. `rules` and `routes` rewrite
operations, some into `product`, and `compiler` builds the code; on a GPU, `cuda_graph` replays
the graph as it is. `choice` reads the config.
"""

from refrl.accelerate.function import Accelerated, Accelerator, bound, tensors_of

__all__ = ["Accelerated", "Accelerator", "bound", "tensors_of"]

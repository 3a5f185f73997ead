"""Records a graph, and refuses whatever a graph would freeze."""

"""Hydra builds a sweeper only from this namespace. The underscore keeps it out of Hydra's scan."""

from refrl.launch import search


class Search(search.Search):
    pass

"""The path that the pickles of Slurm jobs queued by refrl 0.1.0 name."""

from refrl.launch.job import _reload as _reload

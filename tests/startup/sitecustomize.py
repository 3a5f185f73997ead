"""For the processes that tests start: searching torch's objects for cycles is a quarter of each."""

import atexit
import gc

gc.set_threshold(1_000_000)
atexit.register(gc.freeze)

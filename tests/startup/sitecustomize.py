"""For the processes that tests start: searching torch's objects for cycles is a quarter of each."""

import atexit
import gc
import sys

gc.set_threshold(1_000_000)


@atexit.register
def _skip_the_last_search():
    if "triton" not in sys.modules:  # it would print its frozen objects as leaks
        gc.freeze()

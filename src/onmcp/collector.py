"""Spares the garbage collector work that would find nothing. Each change lasts for one block."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OLD_DEFAULT, _NEW_DEFAULT = 700, 2000  # Python 3.13 changed it


@contextmanager
def making_lasting_objects() -> Iterator[None]:
    """Collect nothing during the block, and then count all objects as old, which a young collection skips.

    It is left to an application that has switched the collector off, or has frozen objects, to do as it sees fit.
    """
    is_ours = gc.isenabled() and not gc.get_freeze_count()
    if is_ours:
        gc.disable()
    try:
        yield
    finally:
        if is_ours:
            if not gc.get_freeze_count():  # another thread may have frozen objects meanwhile
                gc.freeze()
                gc.unfreeze()  # into the oldest generation, where a full collection still finds their cycles
            gc.enable()


@contextmanager
def newer_pace() -> Iterator[None]:
    """Collect young objects as often as Python 3.13 does, unless the application has set a pace of its own.

    A few requests that wait for a worker hold 700 objects, so an older Python keeps collecting and finds nothing.
    """
    is_replaced = gc.get_threshold()[0] == _OLD_DEFAULT
    if is_replaced:
        gc.set_threshold(_NEW_DEFAULT)
    try:
        yield
    finally:
        if is_replaced and gc.get_threshold()[0] == _NEW_DEFAULT:
            gc.set_threshold(_OLD_DEFAULT)

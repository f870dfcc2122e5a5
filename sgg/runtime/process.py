"""Settings of a whole process. Only the command line and sgg's own workers make them, never the library."""

import atexit
import ctypes
import gc
import os
import platform
import signal
import warnings

_OBJECTS_BETWEEN_COLLECTIONS = 20_000


def configure_process(ignore_interrupts: bool = False) -> None:
    if ignore_interrupts:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # a thread that spins takes the core that it is waiting for
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)  # importing torch makes many objects, and little garbage
    atexit.register(gc.freeze)  # nor need they be searched on the way out
    warnings.filterwarnings("ignore", "Image size .* exceeds limit")  # sgg has its own limit on pixels
    warnings.filterwarnings("ignore", "Corrupt EXIF data")  # it counts as none
    if platform.libc_ver()[0] == "glibc":
        # By default glibc hands freed tensors back, and every step pays to fault them in again.
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        for size in (2**25, 2**28):  # an older glibc refuses the second
            ctypes.CDLL(None).mallopt(mmap_threshold, size)

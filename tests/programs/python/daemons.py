"""Ends while daemon threads allocate without the GIL."""
import ctypes
import sys
import threading
import time

library = ctypes.CDLL(sys.argv[1])


def allocate():
    library.allocate_forever()


for _ in range(3):
    threading.Thread(target=allocate, daemon=True).start()
while ctypes.c_int.in_dll(library, "threads_at_work").value < 3:
    time.sleep(0.001)

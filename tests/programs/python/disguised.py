"""Claims to be the version in its argument."""
import ctypes
import sys

from waiting import between_waits

kept = []
version = ctypes.c_ulong.in_dll(ctypes.pythonapi, "Py_Version")
ctypes.CDLL(None).mprotect(ctypes.c_void_p(ctypes.addressof(version) & -4096), 4096, 7)
version.value = int(sys.argv[1], 16)

between_waits(lambda: kept.extend(b"x" * 9967 for _ in range(200)))

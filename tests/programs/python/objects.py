"""Small and large objects, of which known numbers are kept."""
from waiting import between_waits

small, large, grown = [None] * 20000, [None] * 1000, bytearray(b"x")


def work(small_size=100, large_size=2000):
    for i in range(20000):
        small[i] = b"x" * small_size  # @small
    for i in range(1000):
        large[i] = b"y" * large_size  # @large
    del small[10000:]  # @del
    for i in range(1000):
        grown.extend(b"z" * large_size)  # @grown


between_waits(work)

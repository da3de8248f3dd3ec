"""Keeps objects of the types that have free lists, each just after another line has dropped one."""
import sys
import time

from waiting import between_waits

COUNT = 5000
dicts, lists, tuples, floats, ints = ([None] * COUNT for _ in range(5))


class Fields(dict):
    pass


def nest(wrap):
    """Freeing this overflows the stack, unless Python defers the deepest."""
    nested = None
    for _ in range(200000):
        nested = wrap(nested)


def work(value=None):
    for i in range(COUNT):
        dropped = {"a": value}, [], (value, value), time.time(), len(ints), Fields(a=value)  # @dropped
        del dropped
        dicts[i] = {"a": value}  # @dict
        lists[i] = []  # @list
        tuples[i] = value, value  # @tuple
        floats[i] = time.time()  # @float
        ints[i] = len(ints)  # @int
    if sys.argv[1:]:
        nest(lambda inner: [inner])
        nest(lambda inner: {"a": inner})


between_waits(work)

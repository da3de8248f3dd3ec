"""Keeps what Python takes from a free list that arithmetic, a dictionary's table or a helper object has just fed."""
import contextvars
import gc

from waiting import between_waits

COUNT = 2000
kept = [None] * (12 * COUNT)
full = dict.fromkeys("abcde")


async def numbers():
    yield


def keep_each(drop, keep, at=[0]):
    for _ in range(COUNT):
        drop()  # @drop
        kept[at[0]] = keep()
        at[0] += 1


def outgrow(grown={}):
    grown.update(full)
    grown["f"] = None
    grown.clear()


def clear(scratch={}):
    scratch["a"] = None
    scratch.clear()


def work(x=1.5, n=10 ** 4, generator=numbers()):
    # This resets the count of the floats' list.
    gc.collect()
    keep_each(lambda: x * x + x * x > x,
              lambda: x * x)  # @product
    keep_each(lambda: n * n + n * n > n,
              lambda: n + n)  # @sum
    keep_each(outgrow,
              lambda: {"a": x})  # @table
    keep_each(clear,
              lambda: {"a": x})  # @cleared
    keep_each(lambda: work.__get__(x),
              lambda: work.__get__(x))  # @method
    keep_each(lambda: kept.append,
              lambda: kept.append)  # @builtin
    keep_each(lambda: iter(kept),
              lambda: iter(kept))  # @iterator
    keep_each(lambda: range(3),
              lambda: range(3))  # @range
    keep_each(lambda: slice(x),
              lambda: slice(x))  # @slice
    keep_each(lambda: contextvars.copy_context(),
              lambda: contextvars.copy_context())  # @context
    keep_each(lambda: generator.asend(None).close(),
              lambda: generator.asend(None))  # @send


between_waits(work)

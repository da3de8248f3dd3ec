"""Repeats one round of everything that is hard to profile, and prints the same digest for each."""
import asyncio
import gc
import hashlib
import os
import select
import sys
import threading
import weakref
import zlib


def dive(depth):
    return list(map(dive, [depth - 1]))[0] if depth else "x" * 700


def inner():
    try:
        yield dive(3)
    except KeyError as error:
        yield str(error) * 700


def outer():
    yield from inner()


def generators():
    for number in range(20):
        running = outer()
        yield next(running), running.throw(KeyError(number))
        running.close()


async def coroutines():
    async def one(number):
        await asyncio.sleep(0)
        return dive(number)
    return await asyncio.gather(*map(one, range(10)))


def overflow(text="o" * 700):
    return overflow(text.lower())


def errors():
    for fail in (overflow, lambda: int("z" * 700), lambda: bytes(1 << 60)):
        try:
            fail()
        except (RecursionError, ValueError, MemoryError) as error:
            yield type(error).__name__


class Cycle:
    def __init__(self, log):
        self.itself, self.log = self, log
        weakref.finalize(self, dive, 2)

    def __del__(self):
        self.log.append(dive(1))


def finalizers():
    log = []
    for _ in range(50):
        Cycle(log)
    gc.collect()
    return log


def threads():
    sizes = []
    running = [threading.Thread(target=lambda: sizes.append(len(zlib.decompress(zlib.compress(bytes(200000))))))
               for _ in range(3)]
    for thread in running:
        thread.start()
    for thread in running:
        thread.join()
    return sizes


def child():
    pid = os.fork()
    if not pid:
        os._exit(len(dive(10)) % 256)
    return os.waitpid(pid, 0)[1]


gc.freeze()
print("ready", flush=True)
while True:
    results = [dive(200), list(generators()), asyncio.run(coroutines()), list(errors()), finalizers(), threads(),
               [eval(f"'a' * {700 + number}") for number in range(10)], child()]
    print("round", hashlib.sha1(repr(results).encode()).hexdigest(), flush=True)
    if select.select([sys.stdin], [], [], 0)[0]:
        break

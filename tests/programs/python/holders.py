"""Keeps Payloads in every kind of place. A line's comment gives the path that holds them, and their number."""
import collections
import contextvars
import dataclasses
import functools
import importlib.util
import os
import sys
import threading
import types
import weakref


class Payload(bytes):
    pass


class Weakly:
    pass


class Plain:
    def __init__(self):
        self.rows = []


class Slotted:
    __slots__ = ("first", "__weakref__")


class Mixed(Slotted):
    pass


class Registry(dict):
    entries = []

    @staticmethod
    def remember(item, seen=[]):
        seen.append(item)


class Pair(tuple):
    pass


class Node:
    def __init__(self, following):
        self.next, self.content = following, new()


def new(size=100):
    return Payload(size)


def several(count):
    return [new(100 + 300 * (number % 3)) for number in range(count)]


def closure_of(captured):
    return lambda: captured


def with_keyword(*, store=[]):
    return store


@functools.lru_cache(maxsize=None)
def unbounded(number):
    return new()


@functools.lru_cache(maxsize=5)
def bounded(number):
    return new()


def suspended(pending):
    yield


async def handle(request):
    pass


def fail(argument):
    raise ValueError


def failure_with(value):
    try:
        fail(value.pop())
    except ValueError as error:
        return error


def serve(started):
    scratch = several(3)  # serve;scratch;[*] 3
    started.set()
    threading.Event().wait(scratch and None)


def wait(word):
    print(word, flush=True)
    sys.stdin.readline()


def make_names(secret):
    """Each of these puts the secret where a name of code would be."""
    global row, made_record, generated, renamed
    row = collections.namedtuple(secret, [secret])(new())  # __main__;row;[*] 1
    made_record = dataclasses.make_dataclass(secret, [secret])(new())  # __main__;made_record;[*] 1
    loaded = importlib.util.module_from_spec(importlib.util.spec_from_file_location(secret + "_plugin", __file__))
    sys.modules[loaded.__name__], loaded.plugin_rows = loaded, new()  # [Python module];plugin_rows 1
    module = sys.modules[f"collections.{secret}"] = types.ModuleType(f"collections.{secret}")
    module.inner_rows = new()  # collections.[*];inner_rows 1
    generated = {"pause": pause}
    exec(f"def {secret}(started, rows): pause(started)", generated)
    renamed = types.FunctionType(relay.__code__.replace(co_name=secret, co_qualname=f"Plain.{secret}"), globals())
    for function in generated[secret], renamed:
        started = threading.Event()
        threading.Thread(target=lambda: function(started, new()), daemon=True).start()  # [Python frame];rows 2
        started.wait()


def relay(started, rows):
    pause(started)


def pause(started):
    started.set()
    threading.Event().wait()


def work():
    global table, record, plain, materialised, slotted, mixed, registry, pair, chain, closure, queue, unique, ordered
    global generator, coroutine, failure, bound, partial, left, right, observers, observed, per_thread, variable, größe
    global namespace, made_up, wide
    secret = "".join(["customer", "_", "5512"])
    table = {f"{secret}_{number}": new() for number in range(500)}  # __main__;table;[*] 500
    record = {"rows": new()}  # __main__;record;rows 1
    record[sys.intern(secret)] = new()  # __main__;record;[*] 1
    plain = Plain()
    plain.rows += several(7)  # __main__;plain;rows;[*] 7
    setattr(plain, secret, new())  # __main__;plain;[*] 1
    materialised = Plain()
    vars(materialised)["rows"] = new()  # __main__;materialised;rows 1
    wide = Plain()
    for number in range(100):
        setattr(wide, f"{secret}_{number}", number)
    wide.rows = new()  # __main__;wide;rows 1
    slotted, mixed, registry, pair = Slotted(), Mixed(), Registry(), Pair([new()])  # __main__;pair;[*] 1
    slotted.first = new()  # __main__;slotted;first 1
    mixed.first = new()  # __main__;mixed;first 1
    mixed.second = new()  # __main__;mixed;second 1
    pair.extra = new()  # __main__;pair;extra 1
    registry[1] = new()  # __main__;registry;[*] 1
    registry.extra = new()  # __main__;registry;extra 1
    Registry.entries.extend(several(4))  # __main__;Registry;entries;[*] 4
    Registry.remember(new())  # __main__;Registry;remember;__wrapped__;seen;[*] 1
    with_keyword().append(new())  # __main__;with_keyword;store;[*] 1
    chain = None  # __main__;chain;content 1
    for _ in range(1000):
        chain = Node(chain)  # __main__;chain;next;content 999
    closure = closure_of(several(2))  # __main__;closure;captured;[*] 2
    queue = collections.deque(several(300), maxlen=200)  # __main__;queue;[*] 200
    unique = {new(size) for size in range(20)}  # __main__;unique;[*] 20
    ordered = collections.OrderedDict(enumerate(several(9)))  # __main__;ordered;[*] 9
    for number in range(8):
        unbounded(number)  # __main__;unbounded;[*] 8
        bounded(number)  # __main__;bounded;[*] 5
    generator = suspended(new())  # __main__;generator;pending 1
    next(generator)
    coroutine = handle(new())  # __main__;coroutine;request 1
    failure = failure_with([new()])  # __main__;failure;[*];tb_frame;argument 1
    bound = types.MethodType(wait, new())  # __main__;bound;__self__ 1
    partial = functools.partial(print, new())  # __main__;partial;args;[*] 1
    namespace = types.SimpleNamespace(rows=new())  # __main__;namespace;rows 1
    left = several(6)
    right = list(left)  # __main__;left + right 6
    observed = Weakly()
    observed.rows = new()  # __main__;observed;rows 1
    observers = [weakref.ref(observed), weakref.proxy(observed), weakref.WeakValueDictionary({1: observed})]
    made_up = type(secret, (Plain,), {})()
    made_up.rows = new()  # __main__;made_up;rows 1
    sys.modules[secret] = types.ModuleType(secret)
    sys.modules[secret].rows = new()  # [Python module];rows 1
    make_names(secret)
    größe = new()  # __main__;größe 1
    per_thread = threading.local()
    per_thread.rows = new()  # __main__;per_thread;[*];rows 1
    variable = contextvars.ContextVar("variable")
    variable.set([new()])  # [Python thread];[context];[*] 1
    started = threading.Event()
    threading.Thread(target=serve, args=[started], daemon=True).start()
    started.wait()


def main():
    wait("ready")
    work()
    local, alias = new(), table  # main;local 1
    wait("done")
    os._exit(not (local and alias))


main()

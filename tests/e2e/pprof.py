"""Reads a profile, from a file or a URL, with `go tool pprof`."""
import os
import re

import harness

TYPES = ("alloc_objects", "alloc_space", "inuse_objects", "inuse_space")


def run(*options):
    harness.need("go")
    environment = {**os.environ, "GOCACHE": str(harness.SCRATCH / "go"), "PPROF_TMPDIR": str(harness.SCRATCH), "TZ": "UTC"}
    return harness.output_of("go", "tool", "pprof", *options, env=environment, timeout=300)


class Profile:
    """`samples` has a tuple of addresses and a dict of values for each, and `names` the innermost function at each address."""

    def __init__(self, source):
        text = run("-raw", source)
        self.head, samples, locations, self.mappings = re.split(r"^(?:Samples:|Locations|Mappings)\n", text, flags=re.M)
        self.default = re.search(r"(\w+)/\w+\[dflt\]", samples)[1]
        found = re.findall(r"^ *(\d+): (0x\w+) M=\d+ (.*) \S*:\d+(?::\d+)? s=\d+", locations, re.M)
        self.addresses = {number: int(address, 16) for number, address, _ in found}
        self.names = {int(address, 16): name for _, address, name in found}
        self.samples = [(tuple(self.addresses[number] for number in stack.split()), dict(zip(TYPES, map(int, values.split()))))
                        for values, stack in re.findall(r"^([ \d-]+):([ \d]*)$", samples, re.M)]

    def total(self, kind, function=None):
        return sum(values[kind] for stack, values in self.samples if not function or function in map(self.names.get, stack))

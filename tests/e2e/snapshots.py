"""What the suites for memattach snapshot share."""
import os
import re
import resource
import signal
from pathlib import Path

import harness
from harness import children_of, folded, output_of, program, report, run, status_field

# The heap starts at random in the GiB after the program. At the usual address, one of libc's cache sizes would now and then
# equal the address of a lost block.
STATIC = "-static -Wl,-Ttext-segment=0x31000000"
KNOWN, TYPED, PLACES = "programs/known_heap.c", "programs/typed_heap.cpp", "cases/reachability/held_in_odd_places.c"
HARD = "programs/hard_heap.c"
CXX = "g++ -O2 -s"
PAGE = 4096
HIDDEN = "(anonymous namespace)::Hidden"


def amount(blocks, size):
    return {"blocks": blocks, "bytes": blocks * size}


class SnapshotTest(harness.Test):
    def snapshot(self, *source, status=0, **options):
        done = run("memattach", "snapshot", "-o", self.trace, *source, **options)
        self.assertEqual((done.returncode, done.stdout), (status, ""), done.stderr)
        self.words = done.stderr
        return report(self.trace)

    def known(self, *quirks, recipe="gcc -O2 -s -pthread", **options):
        return self.start(program(KNOWN, recipe), *quirks, **options)

    def gcore(self, target):
        harness.need("gcore")
        output_of("gcore", "-o", self.folder / "core", target.pid)
        return self.folder / f"core.{target.pid}"

    def kernel_core(self, target):
        if not re.fullmatch(r"core[^/]*\n", Path("/proc/sys/kernel/core_pattern").read_text()):
            self.skipTest("kernel.core_pattern sends cores elsewhere")
        limit = resource.prlimit(target.pid, resource.RLIMIT_CORE)[1]
        if limit != resource.RLIM_INFINITY:
            self.skipTest("the size of cores is limited")
        resource.prlimit(target.pid, resource.RLIMIT_CORE, (limit, limit))
        os.kill(target.pid, signal.SIGABRT)
        target.status()
        return next(self.folder.glob("core*"))

    def assert_unharmed(self, target):
        self.assertEqual(children_of(target.pid), [])
        self.assertEqual(status_field(target.pid, "TracerPid"), "0")
        target.work()
        target.finish()

    def assert_known_reachability(self, found, builders=1):
        sizes = {row["size"]: row for row in found["sizes"]}
        self.assertTrue(found["complete"], self.words)
        self.assertEqual(sizes[136]["anchored"], amount(300 * builders, 136))
        self.assertEqual(sizes[1000]["anchored"], sizes[1000]["used"])
        self.assertEqual(sizes[2008]["stack_only"], amount(7, 2008))
        self.assertEqual(sizes[3000]["unreferenced"], amount(500 * builders, 3000))
        self.assertEqual(sizes[344]["unreferenced"], amount(10 * builders, 344))
        for size, count in ((328, 200), (360, 30)):
            self.assertEqual(sizes[size]["unreachable"], amount(count * builders, size))
            self.assertEqual(sizes[size]["unreferenced"], amount(0, size))
        self.assertEqual([row["unreferenced"]["blocks"] for size, row in sizes.items() if size // PAGE == 500], [1])
        self.assertEqual(found["unreachable"]["blocks"], 740 * builders + 1)
        self.assertEqual(found["totals"]["leaked_bytes"], found["used"]["bytes"])
        self.assertEqual(sum(folded(self.trace, "unreachable").values()), found["unreachable"]["bytes"])

    def assert_agrees_with_mallinfo(self, found, target, arena_count):
        told = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", target.output)}
        *arenas, mapped = found["arenas"]

        def total(key):
            return sum(arena[key] for arena in arenas)

        self.assertEqual(len(arenas), arena_count)
        self.assertEqual((mapped["used_blocks"], mapped["system_bytes"]), (told["hblks"], told["hblkhd"]))
        self.assertEqual((total("system_bytes"), total("free_bytes")), (told["arena"], told["fordblks"]))
        self.assertEqual(found["free"]["bytes"], total("free_bytes") + total("cached_bytes"))
        # mallinfo counts each block's header as used, and threads' caches, and a thread's arena itself.
        rest = told["uordblks"] - total("used_bytes") - 8 * total("used_blocks") - total("cached_bytes")
        self.assertTrue(2100 * (arena_count - 1) <= rest <= 2300 * (arena_count - 1), rest)

    def check_with_mallinfo(self, **building):
        for quirks, builders in (((), 1), (("threads", "big"), 4), (("imitation",), 1), (("imitation", "tuned"), 1)):
            target = self.known(*quirks, **building)
            found = self.snapshot("-p", target.pid)
            self.assert_known_reachability(found, builders)
            self.assert_agrees_with_mallinfo(found, target, builders)
            self.assert_unharmed(target)

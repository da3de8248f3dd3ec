"""Hooks that another library overwrites, and kernels that refuse to write code through /proc/PID/mem."""
import os
import re
import unittest
from pathlib import Path

import harness
from harness import cost_under, folded, output_of, program, report

ROUND = (10, 10 * 65536)


def code_of(pid):
    """libc's code, but for the last page, where a stub may stay."""
    line = re.search(r"^(\w+)-(\w+) r.xp .*/libc\.so", Path(f"/proc/{pid}/maps").read_text(), re.M)
    with open(f"/proc/{pid}/mem", "rb") as memory:
        memory.seek(int(line[1], 16))
        return memory.read(int(line[2], 16) - int(line[1], 16) - 4096)


class Overwritten(harness.Test):
    def mapped(self):
        return tuple(cost_under(folded(self.trace, cost, "--source=mmap"), "map_some") for cost in ("allocations", "leaked"))

    def check(self, how):
        target = self.record(program("programs/patches_libc.c"), how, 1)
        target.work()
        target.work()
        target.finish()
        self.assertEqual((self.mapped(), report(self.trace)["notes"]), (ROUND, []))

        # The program's own hook must work during a recording, after it, and during the next.
        target = self.start(program("programs/patches_libc.c"), how, 4)
        for is_first in (True, False):
            memattach = self.attach(target.pid)
            if is_first:
                target.work()
            target.work()
            memattach.detach()
            self.assertEqual((self.mapped(), report(self.trace)["notes"]), (ROUND, []))
            target.work()
            self.trace.unlink()
        target.finish()

    def test_a_jump_written_between_calls_of_mprotect(self):
        self.check("mprotect")

    def test_or_of_syscall(self):
        self.check("syscall")

    def test_a_hook_that_calls_ours_counts_each_call_once(self):
        self.check("trampoline")

    def test_a_patch_that_is_taken_back(self):
        self.check("undone")

    def test_ucx(self):
        if "libucs.so.0" not in output_of("ldconfig", "-p"):
            raise unittest.SkipTest("libucx0 is not installed")
        self.check("ucx")

    def test_a_patch_that_no_call_shows_is_found_later_and_the_gap_is_named(self):
        for attaches in (False, True):
            target = (self.start if attaches else self.record)(program("programs/patches_libc.c"), "unprotected", 1 + attaches)
            memattach = self.attach(target.pid) if attaches else target
            target.work()
            memattach.expect("another library has overwritten a hook")
            target.work()
            if attaches:
                memattach.detach()
                target.work()
            target.finish()
            self.assertEqual(self.mapped(), ROUND)
            self.assertRegex("".join(report(self.trace)["notes"]), "overwritten a hook")
            self.trace.unlink()


class UnforcedWrites(harness.Test):
    def setUp(self):
        super().setUp()
        self.refusals = self.folder / "refusals"
        library = program("programs/unforced_writes.c", "gcc -O2 -shared -fPIC -DLIBRARY")
        self.environment = {**os.environ, "LD_PRELOAD": str(library), "REFUSALS": str(self.refusals)}

    def attach_and_detach(self, target):
        before = code_of(target.pid)
        memattach = self.attach(target.pid, env=self.environment)
        self.assertTrue(code_of(target.pid) != before)
        target.work()
        memattach.detach()
        self.assertTrue(code_of(target.pid) == before)
        target.finish()
        self.assertTrue(self.refusals.exists())

    def test_attach_and_detach(self):
        for case in ("heap/plain_leak.c", "heap/busy_malloc.c"):
            with self.subTest(case):
                source = harness.TESTS / "cases" / case
                self.attach_and_detach(self.start(program(source)))
                for function, size in re.findall(r"^// expect: (\w+) (\d+)$", source.read_text(), re.M):
                    self.assert_leaked(function, int(size))
                self.trace.unlink()

    def test_a_detach_stops_a_thread_that_would_be_left_asleep(self):
        target = self.start(program("cases/heap/blocked_call.c", "gcc -O2 -g -pthread -DCALL=in_sigtimedwait"))
        before = code_of(target.pid)
        self.attach(target.pid, env=self.environment).detach()
        self.assertTrue(code_of(target.pid) == before)
        target.work()
        target.finish()

    def test_snapshot(self):
        target = self.start(program("cases/heap/plain_leak.c"))
        target.work()
        output_of("memattach", "snapshot", "-p", target.pid, "-o", self.trace, env=self.environment)
        target.finish()
        self.assertTrue(self.refusals.exists())
        self.assertGreater(report(self.trace)["totals"]["leaked_bytes"], 0)

    def test_run(self):
        source = harness.TESTS / "cases/heap/plain_leak.c"
        target = self.record(program("programs/unforced_writes.c"), program(source))
        target.work()
        target.finish()
        function, size = re.search(r"^// expect: (\w+) (\d+)$", source.read_text(), re.M).groups()
        self.assert_leaked(function, int(size))

"""Snapshots of a program near its cgroup's limit, with files that stand in for the cgroup. test_systemd.py has real ones."""
import contextlib
import os
import re
import shutil
import signal
from pathlib import Path

import harness
from harness import children_of, cost_under, folded, has_ended, output_of, program, run, wait_until
from snapshots import SnapshotTest

MIB = 1 << 20
ROOMY = {"memory.max": 1000 * MIB, "memory.current": 0}


class Limits(SnapshotTest):
    def in_changing_cgroup(self, files):
        """A wrapper for memattach. `self.usage` is then the file that says how much is used."""
        wrapper = self.in_seeming_cgroup(files)
        self.usage = wrapper[-1] / "memory.current"
        return wrapper

    def use(self, size):
        self.usage.with_name("new").write_text(f"{size}\n")
        self.usage.with_name("new").rename(self.usage)

    def start_held_up(self, target, *options):
        """A snapshot whose first reader waits until the file `go` exists."""
        shutil.copy(harness.BUILD / "memattach", self.folder)
        (self.folder / "libmemattach-preload.so").symlink_to(harness.BUILD / "libmemattach-preload.so")
        reader = self.folder / "memattach-reader"
        reader.write_text("#!/bin/sh\necho waiting\nwhile [ ! -e go ]; do sleep 0.01; done\n"
                          f'exec "{harness.BUILD}/{reader.name}" "$@"\n')
        reader.chmod(0o755)
        memattach = self.spawn(*self.in_changing_cgroup(ROOMY), self.folder / "memattach", "snapshot", "-p", target.pid,
                               "-o", self.trace, *options)
        memattach.expect("waiting")
        return memattach

    def run_short_of_memory(self, target, memattach):
        """The copy must go even while memattach is stopped."""
        os.kill(memattach.pid, signal.SIGSTOP)
        self.use(1000 * MIB)
        wait_until(lambda: all(map(has_ended, children_of(target.pid))), "the copy has been killed")
        self.use(0)
        os.kill(memattach.pid, signal.SIGCONT)
        (self.folder / "go").touch()

    def assert_approximate(self, reason):
        self.assertRegex(output_of("memreport", self.trace).replace("\n", " "), f"snapshot is +approximate.*{reason}")
        self.assertTrue(harness.report(self.trace)["approximate"])
        stacks = folded(self.trace)
        self.assertEqual(cost_under(stacks, "unreachable"), 0)
        self.assertGreater(cost_under(stacks, "undecided"), 0)
        self.assertNotEqual(run("memreport", "--cost=unreachable", "--fail-over=1G", self.trace).returncode, 0)

    def test_the_copy_is_ended_when_memory_runs_short(self):
        target = self.known()
        memattach = self.start_held_up(target)
        self.run_short_of_memory(target, memattach)
        self.assertEqual(memattach.status(), harness.REFUSED)
        self.assertRegex(memattach.output, "memory became too tight for a copy.*With --pause")
        self.assertFalse(self.trace.exists())
        self.assert_unharmed(target)

    def test_the_running_program_is_then_read_instead(self):
        target = self.known()
        memattach = self.start_held_up(target, "--approximate")
        self.run_short_of_memory(target, memattach)
        self.assertEqual(memattach.status(), 0, memattach.output)
        self.assert_approximate("became")
        sizes = {row["size"]: row for row in harness.report(self.trace)["sizes"]}
        self.assertEqual(sizes[136]["anchored"]["blocks"], 300)
        self.assert_unharmed(target)

    def test_the_copy_of_find_leaks_is_ended_too(self):
        target = self.known("threads", "big")
        wrapper = self.in_changing_cgroup(ROOMY)
        for _ in range(20):
            memattach = self.spawn(*wrapper, "memattach", "-p", target.pid, "--find-leaks", "-o", self.trace)
            memattach.expect("attached")
            os.kill(memattach.pid, signal.SIGINT)
            while memattach.child.poll() is None and not self.settled_copies(target):
                pass
            memattach.child.send_signal(signal.SIGSTOP)
            if self.settled_copies(target):
                break
            memattach.child.send_signal(signal.SIGCONT)
            memattach.status()
        else:
            self.fail("the copy was never caught")
        self.run_short_of_memory(target, memattach)
        memattach.status()
        self.assert_unharmed(target)

    def settled_copies(self, target):
        with contextlib.suppress(OSError):
            return [pid for pid in children_of(target.pid) if Path(f"/proc/{pid}/oom_score_adj").read_text() == "1000\n"]

    def test_with_room_for_a_copy_the_result_is_exact(self):
        target = self.known()
        self.assert_known_reachability(self.snapshot("-p", target.pid, "--approximate"))
        self.assertNotIn("approximate", self.words)

    def test_the_holders_in_a_busy_heap(self):
        target = self.start(program("programs/busy_leak.c"))
        without_copy = self.in_seeming_cgroup({"pids.max": 100, "pids.current": 95})
        output_of(*without_copy, "memattach", "snapshot", "--approximate", "-p", target.pid, "-o", self.trace)
        self.assert_approximate("processes")
        holders = folded(self.trace, "leaked", "--by=holder")
        for owner in ("first", "second"):
            self.assertGreaterEqual(cost_under(holders, owner), 20000 * 200, holders)
        self.assert_unharmed(target)

    def test_the_reader_does_not_use_up_a_limit_that_it_shares(self):
        target = self.start(program("bench/live_blocks.c"))
        target.send("1000000\n")
        target.expect("done")
        command = ["memattach", "snapshot", "--pause", "-p", target.pid, "-o", self.trace]
        if not harness.is_sanitized():  # which reports the failed allocation itself
            self.assert_refused([*self.in_seeming_cgroup({"memory.max": 8 * MIB}), *command], "out of memory")
        output_of(*self.in_seeming_cgroup(ROOMY), *command)

    def test_options_that_need_an_exact_result(self):
        pid = f"--pid={self.known().pid}"
        for options, message in (([pid, "--pause"], "always read exactly"), (["core"], "always read exactly"),
                                 ([pid, "--fail-over=0"], "needs the lost blocks")):
            self.assert_refused(["memattach", "snapshot", "--approximate", *options], message)


class SnapshotAt(SnapshotTest):
    def watch(self, pid, threshold, wrapper=()):
        self.traces = self.folder / "traces"
        watch = self.spawn(*wrapper, "memattach", "watch", "-p", pid, "-o", self.traces, "--snapshot-at", threshold)
        watch.expect("memattach: attached")
        return watch

    def shop(self):
        shop = self.spawn(program("programs/shop_service.c"), "idle", 8)
        shop.expect("ready")
        return shop

    def test_each_process_that_passes_a_size_gets_one_snapshot(self):
        shop = self.shop()
        watch = self.watch(shop.pid, "6M")
        watch.expect(" used in ")
        os.kill(shop.pid, signal.SIGHUP)
        watch.expect(" used in ")
        watch.detach()
        pids = list(map(int, re.findall(r"taking a snapshot of (\d+)", watch.output)))
        self.assertEqual(pids, [shop.pid, *children_of(shop.pid)])
        self.assertNotIn("cannot", watch.output)
        first, _ = sorted(self.traces.glob("*snapshot*"))
        self.assertGreater(cost_under(folded(first, "leaked", "--by=holder"), "sessions"), 7 * MIB)

    def test_a_percentage_does_not_count_page_cache(self):
        def use(cache):
            (groups / "new").write_text(f"anon 1\ninactive_file {cache // 2}\nactive_file {cache // 2}\n")
            (groups / "new").rename(groups / "memory.stat")

        *_, groups = wrapper = self.in_seeming_cgroup({"memory.max": 1000 * MIB, "memory.current": 990 * MIB})
        use(cache=500 * MIB)
        watch = self.watch(self.shop().pid, "50%", wrapper)
        # This gives a wrong snapshot the time to come, and to give other figures.
        watch.read_more(0.5)
        use(cache=480 * MIB)
        watch.expect("taking a snapshot of .* uses 510 MiB of 1000 MiB")
        watch.detach()

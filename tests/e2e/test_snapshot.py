"""memattach snapshot on live programs."""
import contextlib
import os
import random
import signal
import time
from pathlib import Path

import harness
from harness import children_of, has_ended, output_of, program, report, run, status_field, wait_until
from snapshots import KNOWN, PAGE, PLACES, STATIC, SnapshotTest, amount


class Live(SnapshotTest):
    def test_reachability_and_figures_with_one_arena_and_several(self):
        self.check_with_mallinfo()

    def test_a_main_heap_that_is_not_contiguous(self):
        for quirk in ("sbrk", "no-brk"):
            self.assert_known_reachability(self.snapshot("-p", self.known(quirk).pid))

    def test_pointers_in_odd_places_hold_their_blocks(self):
        target = self.start(program(PLACES))
        target.work()
        for options in ([], ["--pause"]):
            found = self.snapshot("-p", target.pid, *options)
            self.assertEqual(found["unreachable"], amount(1, 4040))
            self.assertIn("256 MiB of shared memory was not frozen", self.words)
        self.assertLess(int(status_field(target.pid, "RssShmem")), 1024)
        self.assertLess(int(status_field(target.pid, "VmPTE")), 1024)
        target.finish()

    def test_threads_caught_inside_malloc_lose_no_block(self):
        target = self.known("threads", "busy")
        for _ in range(25):
            found = self.snapshot("-p", target.pid)
            # A busy thread's stale words may hide a lost block or two, with all that they lead to.
            self.assertEqual({min(row["size"], 500 * PAGE) for row in found["sizes"] if row["unreachable"]["blocks"]},
                             {328, 344, 360, 3000, 500 * PAGE})
            self.assertTrue(4 * 740 - 50 < found["unreachable"]["blocks"] <= 4 * 740 + 1, found["unreachable"])
        self.assert_unharmed(target)

    def test_a_program_that_is_being_recorded(self):
        recorder = self.start("memattach", "run", "-o", "recording.zst", program(KNOWN), "threads")
        pid = next(pid for pid in children_of(recorder.pid) if status_field(pid, "Name") == "known_heap")
        self.assert_known_reachability(self.snapshot("-p", pid), 4)

    def test_resident_memory_shows_what_was_given_back(self):
        script = ("import ctypes, sys; libc = ctypes.CDLL(None); blocks = [bytearray(b'x' * 60000) for _ in range(1000)]\n"
                  "del blocks[:-1]; print('ready', flush=True); input(); libc.malloc_trim(0); print('done', flush=True); input()")
        target = self.start("python3", "-c", script)
        before = self.snapshot("-p", target.pid)["arenas"][0]
        target.work()
        after = self.snapshot("-p", target.pid)["arenas"][0]
        self.assertGreater(min(before["resident_bytes"], before["free_bytes"], after["free_bytes"]), 55 << 20)
        self.assertLess(after["resident_bytes"], 10 << 20)

    def test_a_stopped_program_stays_stopped(self):
        target = self.known("threads")
        os.kill(target.pid, signal.SIGSTOP)
        wait_until(lambda: status_field(target.pid, "State") == "T", "it stops")
        self.assert_known_reachability(self.snapshot("-p", target.pid), 4)
        wait_until(lambda: status_field(target.pid, "State") == "T", "it stops again")
        os.kill(target.pid, signal.SIGCONT)
        self.assert_unharmed(target)

    def test_a_blocked_write_is_not_cut_short(self):
        script = ("import os, threading; ends = os.pipe(); sizes = []\n"
                  "writer = threading.Thread(target=lambda: sizes.append(os.write(ends[1], bytes(1 << 20)))); writer.start()\n"
                  "left = (1 << 20) - len(os.read(ends[0], 1)); print('ready', flush=True); input()\n"
                  "while left and not sizes: left -= len(os.read(ends[0], left))\n"
                  "writer.join(); print('wrote', sizes[0])")
        target = self.start("python3", "-c", script)
        self.snapshot("-p", target.pid)
        writer = max(map(int, os.listdir(f"/proc/{target.pid}/task")), key=lambda tid: tid != target.pid)
        self.assertIn(f"1 of its threads could not be stopped without harm ({writer})", self.words)
        target.send()
        self.assertEqual(target.expect(r"wrote (\d+)\n")[1], str(1 << 20))

    def test_a_program_in_a_pid_namespace(self):
        harness.need_root()
        target = self.start("unshare", "--pid", "--fork", "--kill-child", program(KNOWN))
        pid, = children_of(target.pid)
        self.assert_known_reachability(self.snapshot("-p", pid))
        self.assertEqual(children_of(pid), [])
        target.work()

    def test_killing_memattach_leaves_no_copy(self):
        target, moments, caught = self.known("threads", "big"), random.Random(1), 0
        for attempt in range(24):
            memattach = self.spawn("memattach", "snapshot", "-p", target.pid, "-o", self.trace)
            # Half of the times around the moment of the copy, and else once it exists.
            while memattach.child.poll() is None and not children_of(target.pid) and (
                    attempt % 2 or status_field(target.pid, "TracerPid") == "0"):
                pass
            time.sleep(moments.random() / 1000)
            caught += len(children_of(target.pid))
            memattach.child.kill()
            # Its tracer has the other end too.
            memattach.find("the end of its output")
            self.assertEqual(children_of(target.pid), [])
        self.assertGreater(caught, 0)
        target.work()
        target.finish()
        self.assertEqual(target.output.count("done"), 1)

    @contextlib.contextmanager
    def held_up(self, target, *options):
        """A snapshot whose reader is stopped in mid-work."""
        for _ in range(20):
            memattach = self.spawn("memattach", "snapshot", "-p", target.pid, "-o", self.trace, *options,
                                   terminal=True, env=os.environ | {"TERM": "xterm"})
            readers = []
            while memattach.child.poll() is None and not readers:
                with contextlib.suppress(OSError):
                    readers = harness.helpers_of(memattach, "snapshot")
            with contextlib.suppress(OSError, IndexError):
                os.kill(readers[0], signal.SIGSTOP)
                if memattach.find(r"\r[a-z ]*   \S+ \w+ read") and not self.trace.exists():
                    yield memattach, readers[0]
                    return
            memattach.status()
            self.trace.unlink(missing_ok=True)
        self.fail("the reader was never caught")

    def test_progress_is_shown_and_ctrl_c_cleans_up(self):
        target = self.known("threads", "big")
        for options in ([], ["--pause"]):
            with self.held_up(target, *options) as (memattach, _):
                memattach.send("\x03")
                self.assertEqual(memattach.status(), harness.REFUSED)
            self.assertIn("cancelled", memattach.output)
            self.assertFalse(self.trace.exists())
        self.assert_unharmed(target)

    def test_a_thread_that_was_in_uninterruptible_sleep_goes_on_during_the_scan(self):
        target = self.start(program("programs/vfork_beside_heap.c", "gcc -O2 -pthread"))
        with self.held_up(target):
            target.work()

    def test_the_copy_holds_no_descriptor_and_its_loss_gives_no_figures(self):
        target = self.known("threads", "big")
        with self.held_up(target) as (memattach, reader):
            copy, = children_of(target.pid)
            self.assertEqual(os.listdir(f"/proc/{copy}/fd"), [])
            self.assertEqual(Path(f"/proc/{copy}/oom_score_adj").read_text(), "1000\n")
            os.kill(copy, signal.SIGKILL)
            wait_until(lambda: has_ended(copy), "the copy has ended")
            os.kill(reader, signal.SIGCONT)
            self.assertEqual(memattach.status(), harness.REFUSED)
        self.assertIn("was killed meanwhile", memattach.output)
        self.assertFalse(self.trace.exists())
        self.assert_unharmed(target)

    def assert_offers_pause(self, target, reason, wrapper=()):
        command = [*wrapper, "memattach", "snapshot", "-p", target.pid, "-o", self.trace]
        self.assert_refused(command, f"cannot examine .*{reason}.*With --pause")
        self.assertFalse(self.trace.exists())
        output_of(*command, "--pause")
        self.words = ""
        return report(self.trace)

    def test_tight_memory(self):
        harness.need_root()
        (self.folder / "meminfo").write_text("MemTotal: 9000 kB\nMemAvailable: 1000 kB\n")
        target = self.known()
        wrapper = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /proc/meminfo && exec "$@"', self.folder / "meminfo"]
        self.assert_known_reachability(self.assert_offers_pause(target, "too tight.* the machine has 1000 KiB left", wrapper))
        self.assert_unharmed(target)

    def test_a_tight_cgroup(self):
        wrapper = self.in_seeming_cgroup({"memory.max": 5 << 20, "memory.current": 5 << 20,
                                          "memory.stat": "anon 1\ninactive_file 2048"})
        command = [*wrapper, "memattach", "snapshot", "-p", self.known().pid, "-o", self.trace]
        self.assert_refused(command, "its cgroup has 2.00 KiB left.*With --pause")
        self.assert_refused([*command, "--pause"], "under the same memory limit, which has only 2.00 KiB left")

    def test_a_limit_on_processes(self):
        harness.need_root()
        for limit in (1, 10):
            target = self.start(*harness.AS_NAMELESS_USER, "prlimit", f"--nproc={limit}", program(KNOWN))
            self.assert_known_reachability(self.assert_offers_pause(target, "too near its limit on processes"))
            self.assert_unharmed(target)
            self.trace.unlink()
        self.assert_offers_pause(self.known(), "too near its limit on processes",
                                 self.in_seeming_cgroup({"pids.max": 100, "pids.current": 95}))

    def test_strict_overcommit(self):
        harness.need_root()
        (self.folder / "meminfo").write_text("MemTotal: 9000000 kB\nCommitLimit: 5100 kB\nCommitted_AS: 5000 kB\n")
        (self.folder / "mode").write_text("2\n")
        mounts = 'mount --bind "$0/meminfo" /proc/meminfo && mount --bind "$0/mode" /proc/sys/vm/overcommit_memory'
        wrapper = ["unshare", "--mount", "sh", "-c", f'{mounts} && exec "$@"', self.folder]
        self.assert_offers_pause(self.known(), "does not overcommit.* 100 KiB that may still be mapped", wrapper)

    def test_a_seccomp_filter_against_clone(self):
        harness.need_root()
        target = self.known("no-clone")
        self.assert_known_reachability(self.assert_offers_pause(target, "may kill it for clone"))
        self.assert_unharmed(target)

    def test_a_static_program(self):
        target = self.known(recipe=f"gcc -O2 -s -pthread {STATIC}")
        self.assert_known_reachability(self.assert_offers_pause(target, "shared library"))
        self.assert_unharmed(target)

    def test_a_corrupt_heap_gives_what_is_sound(self):
        for quirk, message in (("overflow", "a chunk's header is overwritten"),
                               ("stale-write-cache", "list of freed blocks is broken"),
                               ("stale-write-fastbin", "list of freed blocks is broken")):
            found = self.snapshot("-p", self.known(quirk).pid, "--fail-over=1G", status=harness.REFUSED)
            sizes = {row["size"]: row for row in found["sizes"]}
            self.assertRegex(self.words, f"the heap is corrupt: .*{message}(.*\n)*.*part of the heap of")
            self.assertIn(message, output_of("memreport", self.trace))
            self.assertEqual((found["complete"], found["unreachable"]["blocks"]), (False, 0))
            self.assertEqual((sizes[1000]["anchored"], sizes[3000]["undecided"]), (amount(1000, 1000), amount(500, 3000)))
            self.assertEqual(run("memreport", "--cost=unreachable", "--fail-over=1G", self.trace).returncode, 2)

    def test_another_allocator(self):
        target = self.start(program("cases/reachability/other_allocators.c", "gcc -O2 -l:libmimalloc.so.2"))
        self.assert_refused(["memattach", "snapshot", "-p", target.pid], "malloc is that of libmimalloc.*--find-leaks")
        self.assertEqual(list(self.folder.iterdir()), [])
        self.assert_unharmed(target)

"""memattach -p: attaching, detaching, and the trace while it grows."""
import os
import re
import shutil
import signal
from pathlib import Path

import harness
from harness import cost_under, folded, output_of, program, report, status_field, wait_until


def mappings(pid):
    return [line.split() for line in Path(f"/proc/{pid}/maps").read_text().splitlines()]


def code_of(pid):
    """The executable pages of libc and the loader."""
    code = b""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for extent, permissions, *rest in mappings(pid):
            if "x" in permissions and re.search(r"/(libc|ld)[-.]", rest[-1]):
                start, end = (int(address, 16) for address in extent.split("-"))
                code += os.pread(memory.fileno(), end - start, start)
    assert code
    return code


def footprint(pid):
    return status_field(pid, "VmSize"), len(mappings(pid)), sorted(os.listdir(f"/proc/{pid}/fd"))


class Attach(harness.Test):
    def test_detach_puts_the_code_and_the_descriptors_back(self):
        target = self.start(program("cases/heap/plain_leak.c"))
        code, descriptors = code_of(target.pid), os.listdir(f"/proc/{target.pid}/fd")
        memattach = self.attach(target.pid)
        self.assertNotEqual(code_of(target.pid), code)
        self.assertEqual(status_field(target.pid, "TracerPid"), "0")
        target.work()
        memattach.detach()
        self.assertEqual(code_of(target.pid), code)
        self.assertEqual(os.listdir(f"/proc/{target.pid}/fd"), descriptors)
        self.assertRegex(memattach.output, r"1 allocation in .* 121 KiB not freed.*\n.*memreport \S+trace.zst\n$")
        target.finish()

    def test_memattach_can_be_its_own_tracer(self):
        preload = f"LD_PRELOAD={program('programs/no_clone.c', 'gcc -O2 -shared -fPIC')}"
        target = self.start(program("cases/heap/busy_malloc.c", "gcc -O2 -g -pthread"))
        memattach = self.spawn("env", preload, "memattach", "--find-leaks", "-p", target.pid, "-o", self.trace)
        memattach.expect("attached to")
        self.assertEqual({status_field(tid, "TracerPid") for tid in os.listdir(f"/proc/{target.pid}/task")}, {"0"})
        target.work()
        memattach.detach()
        self.assert_leaked("leak_after_storm", 77777)
        self.assertEqual(harness.children_of(target.pid), [])
        target.finish()

    def test_duration_detaches(self):
        target = self.start(program("cases/heap/plain_leak.c"))
        code = code_of(target.pid)
        self.assertEqual(self.attach(target.pid, "-d", "0.1").status(), 0)
        self.assertEqual(code_of(target.pid), code)
        self.assertGreaterEqual(report(self.trace)["duration_s"], 0.1)
        target.work()
        target.finish()

    def test_a_copy_catches_up_with_an_idle_program(self):
        target = self.start(program("cases/heap/plain_leak.c"))
        memattach = self.attach(target.pid)
        copy = self.folder / "copy.zst"
        target.work()
        wait_until(lambda: cost_under(folded(shutil.copy(self.trace, copy)), "leak_plain") == 123456, "the copy has the leak")
        self.assertFalse(report(copy)["complete"])
        self.assertIn("incomplete", output_of("memreport", copy))
        memattach.detach()
        self.assertTrue(self.trace.read_bytes().startswith(copy.read_bytes()))
        output_of("zstd", "-t", self.trace)

    def test_the_programs_end_ends_the_recording(self):
        target = self.start(program("cases/heap/die_sigkill.c"))
        memattach = self.attach(target.pid)
        target.work()
        self.assertEqual(memattach.status(), 0)
        for said in (memattach.output, report(self.trace)["end_reason"]):
            self.assertIn("the program was ended by signal 9", said)
        self.assert_leaked("leak_last_moment", 100000)

    def test_an_oom_kill_is_told(self):
        harness.need_root()
        counters = self.folder / "vmstat"
        counters.write_text("pgfault 1\noom_kill 7\n")
        target = self.start(program("cases/heap/die_sigkill.c"))
        memattach = self.spawn("unshare", "--mount", "sh", "-c", 'mount --bind "$0" /proc/vmstat && exec "$@"', counters,
                               "memattach", "-p", target.pid, "-o", self.trace)
        memattach.expect("memattach: attached")
        counters.write_text("pgfault 1\noom_kill 8\n")
        target.work()
        self.assertEqual(memattach.status(), 0)
        for said in (memattach.output, output_of("memreport", self.trace)):
            self.assertIn("the kernel's OOM killer ended the program", said)
        self.assertTrue(report(self.trace)["complete"])

    def test_the_programs_exit_status_is_told(self):
        for status in (0, 3):
            target = self.start("sh", "-c", f"echo ready; read line; exit {status}")
            memattach = self.attach(target.pid)
            target.send()
            memattach.expect(f"because the program exited with status {status}\n")

    def test_a_status_is_told_or_left_open_after_the_parent_has_reaped_it(self):
        target = self.start("sh", "-c", "echo ready; read line; exit 3")
        memattach = self.attach(target.pid)
        memattach.child.send_signal(signal.SIGSTOP)
        target.finish(3)
        memattach.child.send_signal(signal.SIGCONT)
        kernel_keeps_it = [int(part) for part in os.uname().release.split(".")[:2]] >= [6, 15]
        memattach.expect("because the program " + ("exited with status 3" if kernel_keeps_it else "ended\n"))

    def test_frees_of_older_blocks_are_counted_apart(self):
        self.attach_for_its_work(self.start(program("cases/heap/older_blocks.c")))
        summary = report(self.trace)
        self.assertEqual((summary["older_frees"], summary["totals"]["frees"]), (1100, 0))

    def test_a_terminal_gets_one_status_line(self):
        target = self.start(program("cases/heap/plain_leak.c"))
        memattach = self.attach(target.pid, terminal=True, env={**os.environ, "TERM": "xterm"})
        target.work()
        memattach.expect(r"\rrecording [\d.]+ m?s +121 KiB live +\d+ allocations/s\x1b\[K")
        memattach.send("\x03")
        self.assertEqual(memattach.status(), 0)
        self.assertEqual(memattach.output.count("\n"), 4, memattach.output)

    def test_a_hundred_attaches_are_each_right_and_leave_no_growth(self):
        target = self.start(program("programs/rounds.c"))
        footprints = []
        for round_number in range(1, 101):
            memattach = self.attach(target.pid)
            target.work()
            memattach.detach()
            self.assert_leaked("leak_in_round", 100 + round_number)
            footprints.append(footprint(target.pid))
        self.assertEqual(footprints[-1], footprints[1])

    def test_a_second_attach_is_refused(self):
        leaker, other = program("cases/heap/plain_leak.c"), self.folder / "other.zst"
        target = self.start(leaker)
        memattach = self.attach(target.pid)
        self.assert_refused(["memattach", "-p", target.pid, "-o", other], "another memattach is recording it")
        target.work()
        memattach.detach()
        self.assert_leaked("leak_plain", 123456)

        target = self.record(program("programs/rounds.c"))
        pid = re.search(r"attached to (\d+)", target.output)[1]
        self.assert_refused(["memattach", "-p", pid, "-o", other], "another memattach is recording it")
        target.work()
        wait_until(lambda: cost_under(folded(self.trace), "leak_in_round") == 101, "the first recording goes on")
        self.assertFalse(other.exists())

    def test_a_stopped_program_stays_stopped(self):
        target = self.start(program("cases/heap/blocked_call.c", "gcc -O2 -g -pthread -DCALL=in_select"))
        wait_until(lambda: status_field(target.pid, "State") == "S", "it waits")
        target.child.send_signal(signal.SIGSTOP)
        wait_until(lambda: status_field(target.pid, "State") == "T", "it has stopped")
        self.attach(target.pid).detach()
        memattach = self.attach(target.pid)
        target.send()
        wait_until(lambda: report(self.trace)["duration_s"] > 0.3, "time has passed")
        self.assertEqual(status_field(target.pid, "State"), "T")
        self.assertIsNone(target.read_more(0))
        target.child.send_signal(signal.SIGCONT)
        target.expect("done\n")
        memattach.detach()
        target.finish()
        self.assert_leaked("leak_after_wait", 4242)

    def test_without_a_safe_point_it_gives_up_and_says_why(self):
        places = {"handler": "inside a signal handler", "callback": "in a function that libc called",
                  "coroutine": "coroutine", "write": "in the system call write", "arena": "inside libc or the allocator",
                  "loader": "holding the dynamic loader's lock", "alternate": "inside a signal handler"}
        targets = {place: self.start(program("programs/unsafe_place.c"), place) for place in places}
        for target in targets.values():
            wait_until(lambda: status_field(target.pid, "State") == "S", "it waits")
        attempts = {place: self.spawn("memattach", "-p", target.pid, "-o", self.trace) for place, target in targets.items()}
        for place, reason in places.items():
            self.assertEqual(attempts[place].status(), harness.REFUSED)
            self.assertRegex(attempts[place].output, f"waiting up to 10.0 s .*{reason}.*\n.*no thread came to a safe point "
                                                     f"in 10.0 s: .*{reason}")
            self.assertNotIn("memattach-preload", Path(f"/proc/{targets[place].pid}/maps").read_text())
            targets[place].work()
            targets[place].finish()

    def test_a_handler_that_interrupted_a_wait_is_a_safe_point(self):
        self.attach_for_its_work(self.start(program("programs/unsafe_place.c"), "interrupted"))
        self.assertTrue(report(self.trace)["complete"])

    def test_an_exec_during_the_attach_is_followed(self):
        target = self.start(program("programs/unsafe_place.c"), "handler", program("cases/heap/plain_leak.c"))
        memattach = self.spawn("memattach", "-p", target.pid, "-o", self.trace)
        wait_until(lambda: harness.children_of(memattach.pid), "the attach has begun")
        target.send()
        target.expect("ready\n")
        memattach.expect(r"attached to \d+ \(plain_leak\)")
        target.work()
        memattach.detach()
        self.assert_leaked("leak_plain", 123456)

    def test_a_program_that_exits_during_the_attach(self):
        for delay_us in range(0, 20000, 500):
            target = self.start(program("programs/exits_soon.c"), delay_us)
            memattach = self.spawn("memattach", "-p", target.pid, "-o", self.trace)
            target.send()
            self.assertEqual(target.status(), 42)
            if memattach.status() != 0:
                self.assertEqual(memattach.status(), harness.REFUSED)
                self.assertRegex(memattach.output, "cannot attach.*(ended|exited|exiting|no such process)")

    def test_growth_that_the_hooks_do_not_see_is_pointed_out(self):
        memattach = self.attach_for_its_work(self.start(program("programs/maps_memory.c")))
        self.assertRegex(memattach.output, "RSS grew by 6.* do not explain.*--source=mmap")

    def test_wrong_targets(self):
        gone = self.spawn("true")
        wait_until(lambda: harness.has_ended(gone.pid), "it is a zombie")
        self.assert_refused(["memattach", "-p", gone.pid], "already exited")
        gone.status()
        self.assert_refused(["memattach", "-p", gone.pid], f"cannot attach to {gone.pid}: there is no such process")
        target = self.start(program("cases/heap/busy_malloc.c"))
        thread = next(tid for tid in os.listdir(f"/proc/{target.pid}/task") if int(tid) != target.pid)
        self.assert_refused(["memattach", "-p", thread], f"it is a thread.* {target.pid}")
        self.assert_refused(["memattach", "-p", target.pid, "-o", "absent/t.zst"], "cannot write the trace")
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_a_program_that_is_already_traced(self):
        target = self.start(program("cases/heap/plain_leak.c"))
        ptrace_seize = 0x4206
        self.assertEqual(harness.LIBC.ptrace(ptrace_seize, target.pid, None, None), 0)
        self.assert_refused(["memattach", "-p", target.pid], f"already traced by {os.getpid()} .*detach")

    def test_missing_permission_is_explained(self):
        harness.need_root()
        memattach = harness.installed_copy(harness.BUILD) / "memattach"
        roots = self.start(program("cases/heap/plain_leak.c"))
        self.assert_refused([*harness.AS_NAMELESS_USER, memattach, "-p", roots.pid],
                            "ptrace is not permitted.*user 0; run as root")
        others = self.start(*harness.AS_NAMELESS_USER, program("cases/heap/plain_leak.c"))
        self.assert_refused(["setpriv", "--bounding-set=-sys_ptrace", memattach, "-p", others.pid], "--cap-add=SYS_PTRACE")


class LoaderLock(harness.Test):
    """A constructor that waits for the borrowed thread, and begins after that thread was found safe."""

    def test_it_is_waited_for(self):
        source = "programs/awaiting_plugin.c"
        plugin = program(source, "gcc -O2 -shared -fPIC -DPLUGIN")
        target = self.start(program(source, "gcc -O2 -g -pthread -rdynamic"), plugin)
        wait_until(lambda: status_field(target.pid, "State") == "S", "its main thread waits")
        stopper = program("programs/stop_at_borrowing.c", "gcc -O2 -shared -fPIC -D_GNU_SOURCE")
        memattach = self.spawn("env", f"LD_PRELOAD={stopper}", "memattach", "-p", target.pid, "-o", self.trace)
        memattach.expect("chosen\n")
        self.assertIn(int(status_field(target.pid, "TracerPid")), harness.children_of(memattach.pid))
        target.send()
        target.expect("constructing\n")
        memattach.send()
        memattach.expect("attached to")
        target.expect("ready\n")
        target.work()
        memattach.detach()
        target.finish()
        self.assert_leaked("leak_after_loading", 2468)

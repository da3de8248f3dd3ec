"""A program that enters a sandbox while it is recorded lives, and the recording goes on or says why not."""
import functools
import os
import re
import signal
import unittest

import harness
from harness import REFUSED, TOP, cost_under, folded, output_of, program, report

LEAKER = "cases/heap/plain_leak.c"
BAREST = ["read", "write", "exit_group"]
CALL_TABLE = (TOP / "share/protocol/library_calls.c").read_text().replace("MACHINE_POLL_CALL", "CALL(poll)")
LIBRARY_CALLS = sorted(set(re.findall(r"\{CALL\((\w+)\)", CALL_TABLE)))
THREADS, ROUNDS = 20, 300000


@functools.cache
def call_numbers():
    return dict(re.findall(r"#define __NR_(\w+) (\d+)", output_of("gcc", "-E", "-dM", "-", input="#include <sys/syscall.h>")))


def sandboxed(way, policy, calls, *work):
    binary = program("programs/sandboxed.c", "gcc -O2 -g -pthread -l:libdl.so.2")
    return [binary, way, policy, ",".join(call_numbers()[call] for call in calls), *work]


class SandboxTest(harness.Test):
    def record_to_its_end(self, mode, argv, *options, failure=None):
        """Returns what memattach said."""
        if mode == "run":
            target = memattach = self.record(*argv, options=options)
        else:
            target = self.start(*argv)
            memattach = self.attach(target.pid, *options)
        target.work()
        target.finish(REFUSED if failure and mode == "run" else 0)
        self.assertEqual(memattach.status(), REFUSED if failure else 0, memattach.output)
        summary = report(self.trace)
        self.assertEqual(summary["complete"], not failure)
        if failure:
            self.assertRegex(memattach.output, f"cut short because .*{failure}")
            self.assertRegex(summary["end_reason"], failure)
        else:
            self.assertEqual(summary["lost_events"], 0)
        return memattach.output

    def check_goes_on(self, argv, blocks=1, modes=("run", "attach")):
        for mode in modes:
            self.record_to_its_end(mode, argv)
            self.assert_leaked("leak_inside", 100 * blocks)
            self.assertEqual(cost_under(folded(self.trace, "allocations"), "churn"), ROUNDS + 1)

    def check_ends(self, argv, failure):
        for mode in ("run", "attach"):
            self.record_to_its_end(mode, argv, failure=failure)
            self.assert_leaked("leak_before", 1000)
            self.assertFalse([stack for stack in folded(self.trace, "allocations") if "[unwinding failed]" in stack])

    def assert_noted(self, words, note):
        self.assertIn(note, words)
        self.assertIn(note, " ".join(report(self.trace)["notes"]))


class Recording(SandboxTest):
    def test_the_list_of_calls_is_whole(self):
        sources = "".join(path.read_text() for path in (TOP / "preload").rglob("*.c"))
        # This one is made before the hooks are in, when a filter is memattach's to judge.
        self.assertEqual(set(re.findall(r"SYSCALL\((\w+)", sources)) - set(LIBRARY_CALLS), {"memfd_create"})

    def test_the_calls_of_a_borrowed_thread_are_listed_too(self):
        sources = "".join(path.read_text() for path in (TOP / "attach").rglob("*.c"))
        made = set(re.findall(r"(?:remote_syscall\([^,]*,|struct syscall\)?(?: \w+ =)? ?\{)\s*SYS_(\w+)", sources))
        listed = set(re.findall(r"\{CALL\((\w+)\)", (TOP / "attach/inject/seccomp.c").read_text()))
        # The filters are asked about these just before each is made.
        self.assertEqual(made - listed - set(LIBRARY_CALLS), {"close_range", "ppoll", "recvfrom", "sendmsg"})

    def test_the_manual_names_the_calls_that_a_recording_makes(self):
        rows = re.findall(r"\{CALL\((\w+)\).*TO_RECORD", CALL_TABLE)
        named = " ".join(re.findall(r"^\.Sy .*", (TOP / "man/memattach.1").read_text(), re.M)).split()
        self.assertEqual(set(rows) - set(named), set())

    def test_any_one_call_may_be_fatal(self):
        for call in set(LIBRARY_CALLS) - {*BAREST, "mmap", "mremap"}:
            with self.subTest(call):
                self.check_goes_on(sandboxed("tsync", "kill", [call], "threads"), THREADS + 1, modes=["run"])

    def test_every_way_in_is_seen(self):
        for way in ("prctl", "syscall-prctl", "seccomp", "tsync", "listener"):
            with self.subTest(way):
                self.check_goes_on(sandboxed(way, "allow", [*BAREST, "rt_sigprocmask"], "churn"))

    def test_traps_and_errors_are_avoided_too(self):
        for policy in ("trap", "deny"):
            self.check_goes_on(sandboxed("prctl", policy, ["fstat", "writev", "poll", "rt_sigprocmask"], "churn"))

    def test_futex_alone_is_enough(self):
        self.check_goes_on(sandboxed("prctl", "allow", [*BAREST, "futex", "restart_syscall"], "churn"))

    def test_sampling_goes_on(self):
        self.record_to_its_end("attach", sandboxed("prctl", "allow", [*BAREST, "futex"], "churn"), "--sample=1")
        self.assert_leaked("leak_inside", 100)

    def test_threads_that_come_and_go_reuse_buffers_without_tgkill(self):
        self.record_to_its_end("run", sandboxed("prctl", "kill", ["tgkill", "gettid", "getpid"], "passing-threads"))
        self.assert_leaked("leak_inside", 100 * 17000)

    def test_a_filter_is_forced_on_threads_that_are_inside_hooks(self):
        argv = sandboxed("tsync", "kill", ["rt_sigprocmask", "fstat", "writev", "poll"], "busy-threads")
        for _ in range(20):
            self.record_to_its_end("run", argv)
            self.assert_leaked("leak_inside", 100)

    def test_a_filter_that_the_kernel_refuses_does_not_count(self):
        self.check_goes_on(sandboxed("in-vain", "kill", ["mmap", "futex", "rt_sigprocmask"], "threads"), THREADS + 1)

    def test_a_vfork_childs_filter_spares_its_parent(self):
        self.check_goes_on(sandboxed("vfork", "kill", ["mmap", "futex", "rt_sigprocmask"], "threads"), THREADS + 1)

    def test_an_earlier_filter_may_forbid_the_calls_that_spare_limits(self):
        harness.need_root()
        locking = [program("programs/near_limit.c"), "before", "none", 0, "lock-current"]
        target = self.start(*sandboxed("prctl", "kill", ["munlock"], "exec", *locking))
        target.send()
        target.expect("ready")
        self.attach_for_its_work(target)
        self.assert_leaked("leak_before", 1000)

    def test_a_gap_needs_no_call(self):
        target = self.start(*sandboxed("prctl", "allow", [*BAREST, "rt_sigprocmask"], "churn"))
        memattach = self.attach(target.pid)
        os.kill(harness.reader_of(memattach), signal.SIGSTOP)
        target.work()
        target.finish()
        self.assertEqual(memattach.status(), 0)
        self.assertIn("1 gap", memattach.output)

    def test_without_probing_the_totals_stay_exact(self):
        for mode in ("run", "attach"):
            self.assert_noted(self.record_to_its_end(mode, sandboxed("prctl", "allow", BAREST, "churn")),
                              "forbids rt_sigprocmask and futex")
            self.assert_leaked("leak_inside", 100)

    def test_an_earlier_filter_may_forbid_asking_for_a_threads_name(self):
        harness.need_root()
        target = self.start(*sandboxed("prctl", "kill", ["prctl"], "exec", program("cases/heap/plain_leak.c")))
        target.send()
        target.expect("ready")
        self.attach_for_its_work(target)
        self.assertEqual(cost_under(folded(self.trace, "leaked", "--thread=plain_leak"), "leak_plain"), 123456)


class Endings(SandboxTest):
    def test_no_mapping(self):
        for call in ("mmap", "mremap"):
            self.check_ends(sandboxed("tsync", "kill", [call], "threads"), "forbids mmap or mremap")

    def test_strict_mode(self):
        if harness.status_field("self", "Seccomp") != "0":
            self.skipTest("there is no strict mode under a filter")
        for way in ("strict-prctl", "strict-seccomp"):
            self.check_ends(sandboxed(way, "allow", BAREST, "churn"), "strict seccomp mode")

    def test_no_counter(self):
        self.check_ends(sandboxed("no-counter", "allow", BAREST, "churn"), "forbids reading the clock")

    def record_without_counter(self, *argv):
        harness.need_root()
        folder = "/sys/devices/system/clocksource/clocksource0"
        mount = f'mount -t tmpfs none {folder} && echo hpet >{folder}/current_clocksource && exec "$@"'
        return self.start("unshare", "--mount", "sh", "-c", mount, "-", "memattach", "run", "-o", self.trace, *argv)

    def test_the_clock_is_read_before_libc_has_started(self):
        """Before glibc 2.31, libc's own clock_gettime crashes until its constructor has run."""
        target = self.record_without_counter(harness.program("cases/heap/plain_leak.c", "gcc -O2 -g"))
        target.work()
        target.finish()
        self.assert_leaked("leak_plain", 123456)

    def test_no_clock_where_the_counter_is_not_trusted(self):
        target = self.record_without_counter(*sandboxed("tsync", "kill", ["clock_gettime"], "busy-threads"))
        target.work()
        target.finish(REFUSED)
        self.assertIn("forbids reading the clock", target.output)

    def test_a_detach_after_the_filter(self):
        target = self.start(*sandboxed("prctl", "allow", [*BAREST, "futex"], "churn"))
        self.attach_for_its_work(target)
        self.assert_leaked("leak_inside", 100)

    def test_a_filter_after_the_recording_has_ended_and_then_a_fork(self):
        argv = sandboxed("prctl", "kill", ["munmap", "fstat", "close"], "fork")
        target = self.record(*argv, options=["-d", "1ms"])
        harness.wait_until(lambda: not harness.helpers_of(target, "record"), "the reader has ended")
        target.work()
        target.finish()

        target = self.start(*argv)
        self.attach(target.pid).close()
        target.work()
        target.finish()


class Following(SandboxTest):
    def exec_under(self, way, policy, calls):
        target = self.record(*sandboxed(way, policy, calls, "exec", program(LEAKER)))
        target.send()
        target.expect("ready")
        target.work()
        target.finish()
        return target.output

    def test_an_exec_is_followed_under_a_filter_that_allows_it(self):
        for way, policy, calls in (("prctl", "kill", ["ptrace"]), ("seccomp", "deny", ["writev", "tgkill"]),
                                   ("in-vain", "kill", ["socket"]), ("vfork", "kill", ["socket"])):
            self.exec_under(way, policy, calls)
            self.assert_leaked("leak_plain", 123456)

    def test_an_exec_is_not_followed_if_any_call_is_fatal(self):
        for call in LIBRARY_CALLS:
            argv = sandboxed("prctl", "kill", [call], "exec", program(LEAKER))
            if harness.run(*argv).returncode == 0:
                with self.subTest(call):
                    self.assert_noted(self.exec_under("prctl", "kill", [call]),
                                      f"an exec is not followed: the program's seccomp filter forbids {call}")

    def test_a_child_is_followed_where_it_can_ask(self):
        for call, traces in (("writev", 2), ("socket", 1), ("munmap", 1)):
            target = self.start("memattach", "run", "-f", "-o", f"{call}.%p.zst", *sandboxed("prctl", "kill", [call], "fork"))
            target.work()
            target.finish()
            self.assertEqual(len(list(self.folder.glob(f"{call}.*.zst"))), traces, target.output)
            self.assertEqual(f"children are not followed: the program's seccomp filter forbids {call}" in target.output,
                             traces == 1)

    def test_a_late_allocator_is_named(self):
        harness.need_host_libraries("mimalloc")
        argv = sandboxed("prctl", "kill", ["connect"], "dlopen", "libmimalloc.so")
        if harness.run(*argv).returncode:
            raise unittest.SkipTest("mimalloc is not installed")
        self.assert_noted(self.record_to_its_end("run", argv), "is not hooked: the program's seccomp filter forbids connect")

    def test_a_scan_at_the_exit_is_named(self):
        words = self.record_to_its_end("run", sandboxed("prctl", "kill", ["socket"], "churn"), "--find-leaks")
        self.assert_noted(words, "not looked for at its exit: the program's seccomp filter forbids socket")

    def test_lua_is_left_out_where_its_private_state_would_be_fatal(self):
        harness.need("luajit")
        script = """
            local ffi = require "ffi"
            ffi.cdef "int prctl(int, long, void *, long, long); struct rule { uint16_t code; uint8_t jt, jf; uint32_t k; };"
            local rules = ffi.new("struct rule[4]", {0x20, 0, 0, 0}, {0x15, 0, 1, %s},
                                  {6, 0, 0, 0x80000000}, {6, 0, 0, 0x7fff0000})
            assert(ffi.C.prctl(38, 1, nil, 0, 0) == 0)
            assert(ffi.C.prctl(22, 2, ffi.new("struct { short length; void *rules; }", 4, rules), 0, 0) == 0)
            ffi.cdef "int fork(void); int wait(int *);"
            local status = ffi.new("int[1]")
            os.exit(ffi.C.fork() == 0 or (ffi.C.wait(status) > 0 and status[0] == 0))
        """
        done = harness.run("memattach", "run", "-f", "luajit", "-e", script % call_numbers()["getrandom"], cwd=self.folder)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("Lua is not recorded: the program's seccomp filter forbids getrandom", done.stderr)

"""Whatever happens to memattach, its reader or the disk, the program lives on."""
import contextlib
import os
import random
import signal
import time
from pathlib import Path

import harness
from harness import children_of, output_of, program, reader_of, report, wait_until


# It tells our pipes from those of the suites that run beside this one.
GROUP = os.getegid() if os.geteuid() else harness.NAMELESS_UID + os.getpid()


def named_pipes():
    pipes = set()
    for path in Path("/tmp").glob("memattach-*.pipe"):
        with contextlib.suppress(FileNotFoundError):
            pipes |= {path} if path.stat().st_gid == GROUP else set()
    return pipes


class Failures(harness.Test):
    def check_later_attach(self, target):
        memattach = self.attach(target.pid)
        target.work()
        memattach.detach()
        self.assert_leaked("leak_after_churn", 9999)

    def kill_at_random_moments(self, source, recipe, function, size, kills=50):
        """Two kills in three fall into the attach, and the others into the detach."""
        moments, target, pipes_before = random.Random(source), None, named_pipes()
        for kill in range(kills):
            if kill % 5 == 0:
                target = self.start(program(source, recipe))
                started = time.monotonic()
                self.attach(self.start(program("cases/heap/plain_leak.c")).pid).detach()
                span_s = time.monotonic() - started
            memattach = self.spawn("memattach", "-p", target.pid, "-o", self.trace, group=GROUP)
            if kill % 3 == 2:
                memattach.expect("memattach: attached")
                memattach.child.send_signal(signal.SIGINT)
            time.sleep(moments.uniform(0, span_s))
            memattach.child.kill()
            memattach.status()
            if kill % 5 == 4:
                self.attach_for_its_work(target)
                self.assert_leaked(function, size)
        wait_until(lambda: named_pipes() <= pipes_before, "no named pipe is left behind")

    def test_a_lock_that_outlives_its_owner_is_waited_for(self):
        """A killed memattach leaves its lock to its tracer in the same way. That may be slow on a busy machine."""
        target = self.start(program("cases/heap/plain_leak.c"))
        heir = self.start("sh", "-c", f"exec 3</proc/{target.pid}; flock 3; echo ready; read line")
        memattach = self.spawn("memattach", "-p", target.pid, "-o", self.trace)
        self.assertIsNone(memattach.read_more(2), memattach.output)
        heir.finish()
        memattach.expect("memattach: attached")
        self.assert_refused(["memattach", "-p", target.pid], "another memattach is recording it")

    def test_kills_while_threads_allocate(self):
        self.kill_at_random_moments("cases/heap/busy_malloc.c", "gcc -O2 -pthread", "leak_after_storm", 77777)

    def test_kills_while_registers_are_checked(self):
        self.kill_at_random_moments("cases/heap/busy_registers.c", "gcc -O2 -DBACKWARDS", "leak_after_spin", 3232)

    def test_kills_while_errno_is_checked(self):
        self.kill_at_random_moments("cases/safety/busy_errno.c", "gcc -O2", "leak_after_errno", 1717)

    def test_kills_while_it_sleeps(self):
        self.kill_at_random_moments("cases/heap/blocked_call.c", "gcc -O2 -pthread -DCALL=in_nanosleep", "leak_after_wait", 4242)

    def test_kills_during_a_flood_of_signals(self):
        self.kill_at_random_moments("cases/safety/signal_flood.c", "gcc -O2", "leak_after_flood", 5150)

    def test_kills_while_it_is_in_the_loader(self):
        self.kill_at_random_moments("programs/loader_loop.c", "gcc -O2", "leak_after_loop", 1357, kills=20)

    def test_a_file_is_put_on_the_pipes_number_between_the_check_and_the_write(self):
        harness.need("strace")
        target = self.start(program("programs/replaces_pipe.c", "gcc -O2 -pthread -D_GNU_SOURCE"))
        memattach = self.attach(target.pid)
        self.spawn("strace", "-f", "-o", "/dev/null", "-e", "inject=fstat:delay_exit=300ms", "-p", target.pid).expect("attached")
        # The pipe takes only what the reader falls behind by.
        os.kill(reader_of(memattach), signal.SIGSTOP)
        target.work()

    def test_memattach_killed_while_recording(self):
        target = self.start(program("programs/churn.c"))
        memattach = self.attach(target.pid)
        reader = reader_of(memattach)
        target.work()
        memattach.child.kill()
        wait_until(lambda: harness.has_ended(reader), "the reader has finished")
        self.assert_leaked("leak_after_churn", 9999)
        self.assertIn("memattach was killed", output_of("memreport", self.trace))
        target.work()
        self.check_later_attach(target)

    def test_memattach_killed_under_run(self):
        target = self.record(program("programs/churn.c"))
        reader = reader_of(target)
        target.child.kill()
        wait_until(lambda: harness.has_ended(reader), "the reader has finished")
        target.work()
        target.work()
        self.assertFalse(report(self.trace)["complete"])

    def test_reader_killed(self):
        target = self.start(program("programs/churn.c"))
        memattach = self.attach(target.pid)
        os.kill(reader_of(memattach), signal.SIGKILL)
        target.work()
        self.assertEqual(memattach.status(), harness.REFUSED)
        self.assertIn("cut short because the reader was killed", memattach.output)
        self.assertFalse(report(self.trace)["complete"])
        self.check_later_attach(target)

    def test_reader_killed_under_run(self):
        target = self.record(program("programs/churn.c"))
        os.kill(reader_of(target), signal.SIGKILL)
        target.work()
        target.work()
        self.assertIn("the reader was killed", target.output)

    def test_a_thread_that_leaves_the_allocator_by_longjmp_is_still_recorded(self):
        self.attach_for_its_work(self.start(program("programs/abandoned_call.c")))
        self.assert_leaked("leak_afterwards", 1234)
        self.assertEqual(report(self.trace)["lost_events"], 1)

    def test_reader_stopped(self):
        target = self.start(program("programs/churn.c"))
        memattach = self.attach(target.pid)
        reader = reader_of(memattach)
        os.kill(reader, signal.SIGSTOP)
        target.work()
        target.work()
        os.kill(reader, signal.SIGCONT)
        wait_until(lambda: report(self.trace)["traces"][0]["gaps"], "the reader is back")
        target.work()
        memattach.detach()
        summary = report(self.trace)
        self.assertTrue(summary["lost_events"] and not summary["complete"])
        self.assert_leaked("leak_after_churn", 9999)
        self.assert_leaked("allocate_below", 0)
        self.check_later_attach(target)

    def test_ctrl_c_while_the_reader_is_stopped(self):
        target = self.start(program("cases/heap/plain_leak.c"))
        memattach = self.attach(target.pid)
        os.kill(reader_of(memattach), signal.SIGSTOP)
        target.work()
        memattach.detach()
        self.assert_leaked("leak_plain", 123456)

    def test_a_reader_that_runs_is_sent_no_signal(self):
        harness.need("strace")
        output_of(*harness.WITHOUT_LEAK_CHECK, "strace", "-o", self.folder / "calls", "-e", "trace=kill,exit_group",
                  "memattach", "run", "--find-leaks", "-o", self.trace, "true")
        self.assertRegex((self.folder / "calls").read_text(), r"exit_group\(0\)")
        self.assertNotIn("SIGCONT", (self.folder / "calls").read_text())

    def symbol_worker_of(self, memattach):
        """Until it has started up, it still has the reader's descriptors or the loader's."""
        (worker,) = wait_until(lambda: children_of(reader_of(memattach)), "the worker runs")
        wait_until(lambda: Path(f"/proc/{worker}/oom_score_adj").read_text() == "1000\n", "the OOM killer would pick it first")
        wait_until(lambda: "plain_leak" in Path(f"/proc/{worker}/maps").read_text(), "it has mapped the program")
        return worker

    def test_symbol_worker_killed(self):
        target = self.start(program("cases/heap/plain_leak.c"))
        memattach = self.attach(target.pid)
        worker = self.symbol_worker_of(memattach)
        os.kill(worker, signal.SIGKILL)
        wait_until(lambda: harness.has_ended(worker), "it has ended")
        target.work()
        memattach.detach()
        self.assert_leaked("leak_plain", 123456)
        self.assertTrue(report(self.trace)["complete"])

    def test_symbol_worker_killed_during_a_request(self):
        target = self.start(program("cases/heap/plain_leak.c"))
        memattach = self.attach(target.pid)
        worker = self.symbol_worker_of(memattach)
        os.kill(worker, signal.SIGSTOP)
        target.work()
        wait_until(lambda: report(self.trace)["totals"]["allocations"], "the frames are due to be looked up")
        os.kill(worker, signal.SIGKILL)
        memattach.detach()
        self.assert_leaked("leak_plain", 123456)

    def test_disk_full(self):
        harness.need_root()
        target = self.start(program("programs/churn.c"))
        script = (f"mkdir disk && mount -t tmpfs -o size=8k none disk && head -c 4096 /dev/zero >disk/other && "
                  f"memattach -p {target.pid} -o disk/t.zst; echo status $?; cp disk/t.zst {self.trace}")
        memattach = self.spawn("unshare", "--mount", "sh", "-c", script)
        memattach.expect("memattach: attached")
        while memattach.child.poll() is None:
            target.work()
        memattach.expect("(?s)cut short because .*No space left.*status 125")
        output_of("zstd", "-t", self.trace)
        self.assertIn("incomplete", output_of("memreport", self.trace))
        self.check_later_attach(target)

    def test_a_program_that_scribbles_on_our_buffers_ends_its_recording(self):
        for victim in ("rings", "pipe"):
            target = self.start(program("programs/scribbler.c"), victim)
            memattach = self.attach(target.pid)
            target.work()
            self.assertEqual(memattach.status(), harness.REFUSED)
            self.assertIn("overwrote", report(self.trace)["end_reason"])
            target.finish()

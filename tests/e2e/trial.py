"""Runs one row of states.py bare and then disturbed, and compares what the program reports."""
import functools
import os
import random
import re
import signal
import tempfile
import time
import unittest
from pathlib import Path

import harness
from disturbances import Disturber, Refused
from harness import output_of, program, status_field, wait_until

SEED = os.environ.get("MEMATTACH_TEST_SEED", "1")
# Disturbances fill the second half of a timeout, so that starting it again adds more than LATE_MS in state.h.
TIMEOUT_S, FIRST_DISTURBANCE_S, LAST_DISTURBANCE_S = 4, 2, 3.7
BARE_TIMEOUT_S = 0.2
STEPS = ["attach", "attach", "snapshot", "paused_snapshot", "leak_scan", "killed_attach", "killed_detach"]
DENIALS = {"no_perf": "perf_event_open", "no_getfd": "pidfd_getfd"}
# A thread may be caught inside malloc, and a snapshot then says so.
HEAP_IN_MID_CHANGE = "the heap is corrupt"


def build(row):
    return program(f"programs/harmless/{row.program}.c", "gcc -O2 -g -pthread -fexceptions")


def deny_call():
    return program("programs/deny_call.c")


@functools.cache
def call_names():
    macros = output_of("gcc", "-dM", "-E", "-include", "sys/syscall.h", "-")
    return {number: name for name, number in re.findall(r"__NR_(\w+) (\d+)", macros)}


class Subject(harness.Process):
    """A program in the state of a row."""

    def __init__(self, row, arrangement, timeout_s=TIMEOUT_S):
        self.row, self.expires, self.call = row, "expires" in row.words, ""
        # A container's filter covers the program as well as memattach.
        self.wrapper = [word for name, call in DENIALS.items() if name in arrangement for word in (deny_call(), call)]
        timeout = [f"timeout={timeout_s * 1000:.0f}"] * self.expires
        super().__init__([*self.wrapper, build(row), *row.words, *arrangement.split(), *timeout],
                         cwd=tempfile.mkdtemp(dir=harness.SCRATCH))

    def __enter__(self):
        try:
            self.await_state()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.close()
        for command in re.findall(r"^ipcrm -[qs] \d+$", self.output, re.M):
            output_of(*command.split())

    def expect(self, pattern):
        match = super().expect(rf"{pattern}|(?P<unsupported>unsupported: .*)\n|(?P<failed>FAIL .*)\n")
        if match["unsupported"]:
            raise unittest.SkipTest(match["unsupported"])
        assert not match["failed"], self.output
        return match

    def current_call(self):
        number = Path(f"/proc/{self.pid}/task/{self.thread}/syscall").read_text().split()[0]
        return call_names().get(number)

    def await_sleep(self):
        self.call = wait_until(lambda: status_field(self.thread, "State") in "SD" and self.current_call(), "it blocks")

    def await_state(self):
        self.thread = int(self.expect(r"ready (\d+)\n")[1])
        self.started = time.monotonic()
        if self.row.blocks:
            self.await_sleep()
        if "continued" in self.row.words:
            self.child.send_signal(signal.SIGSTOP)
            wait_until(lambda: status_field(self.thread, "State") == "T", "it has stopped")
            self.child.send_signal(signal.SIGCONT)
            wait_until(lambda: status_field(self.thread, "State") == "S", "it blocks again")

    def report(self):
        if not self.expires:
            self.send()
        return self.expect(r"report: (.*)\n")[1]


def bare_report(row, arrangement):
    with Subject(row, arrangement, BARE_TIMEOUT_S) as subject:
        report = subject.report()
    wanted = "ended on time," if subject.expires else "ended when released," + " result 0," * (not row.blocks)
    assert report.startswith(wanted) and "other bytes" not in report, f"even without memattach:\n{subject.output}"
    return report


class Trial:
    def __init__(self, row, arrangement):
        self.row, self.arrangement, self.log = row, arrangement, []
        self.random = random.Random(f"{SEED} {row.name} {arrangement}")
        self.ends_while_recorded = row.ends_while_recorded or self.random.random() < 0.5

    def steps(self):
        if self.row.processes:
            return ["attach"]
        # A loop is caught at a different place each time.
        steps = STEPS * (1 if self.row.blocks else 3)
        return self.random.sample(steps, len(steps))

    def check_refusal(self, subject, step, refusal):
        allowed = [HEAP_IN_MID_CHANGE] if "snapshot" in step and not self.row.blocks else []
        if self.row.refusal_if_alone and "beside" not in self.arrangement:
            allowed.append(self.row.refusal_if_alone.format(call=rf"\b({subject.call}|restart_syscall)\b"))
        self.log.append(f"({str(refusal).strip()})")
        assert any(re.search(pattern, str(refusal)) for pattern in allowed), "memattach must not refuse this, or not so"

    def disturbed_report(self, subject):
        disturber, steps = Disturber(subject.pid, self.random, subject.wrapper), self.steps()
        # What was refused once would only take as long again.
        refused = set()
        for index, step in enumerate(steps):
            if subject.expires:
                moment = FIRST_DISTURBANCE_S + (LAST_DISTURBANCE_S - FIRST_DISTURBANCE_S) * index / (len(steps) - 1)
                time.sleep(max(0, subject.started + moment - time.monotonic()))
            kind = step if "snapshot" in step else "attach"
            if kind not in refused:
                self.log.append(step)
                try:
                    getattr(disturber, step)()
                except Refused as refusal:
                    self.check_refusal(subject, step, refusal)
                    refused.add(kind)
        if "attach" not in refused and not subject.expires and self.ends_while_recorded:
            self.log.append("release during a recording")
            report = None
            try:
                with disturber.recording():
                    report = subject.report()
            except Refused as refusal:
                self.check_refusal(subject, "attach", refusal)
            if report:
                return report
        return subject.report()

    def run(self, processes):
        wanted = bare_report(self.row, self.arrangement)
        for _ in range(processes):
            self.log.clear()
            with Subject(self.row, self.arrangement) as subject:
                try:
                    report = self.disturbed_report(subject)
                    assert report == wanted, f"the reports differ\nbare:      {wanted}\ndisturbed: {report}"
                    assert subject.child.poll() is None, f"it ended with {subject.status()}"
                except AssertionError as failure:
                    subject.read_more(0)
                    raise AssertionError(f"{failure}\nafter: {', '.join(self.log)}\nit said:\n{subject.output}") from None

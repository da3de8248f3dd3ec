"""A program cannot tell from its own results that memattach was there. The states are in states.py.

A sample of them runs by default, and all of them under -k, and under --all on the host's own libraries.
"""
import contextlib
import os
import random
import re
import signal
import sys
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

import harness
import states
import systems
import trial
from disturbances import Disturber, is_traced
from harness import children_of, program, status_field, wait_until

SAMPLE_STRIDE = 7


class States(harness.Test):
    """Has a test for each row. Its trials were started by ConcurrentStates."""

    def check(self):
        for arrangement, outcome in self.outcomes.items():
            with self.subTest(arrangement):
                outcome.result()


ROWS = {f"test_{row.name}": row for row in states.BLOCKING + states.RUNNING}
assert len(ROWS) == len(states.BLOCKING + states.RUNNING), "two rows have the same name"
for test_name in ROWS:
    setattr(States, test_name, States.check)


class ConcurrentStates(unittest.TestSuite):
    """Runs the trials side by side, in pools whose sizes suit how much of their time they sleep."""

    def __init__(self, tests, complete):
        sample = states.BLOCKING[::SAMPLE_STRIDE] + states.RUNNING
        super().__init__(test for test in tests if complete or ROWS[test._testMethodName] in sample)
        self.complete = complete

    def run(self, result):
        with contextlib.ExitStack() as stack:
            expiring, blocking, running = pools = [ThreadPoolExecutor(size) for size in (16, 4, 1)]
            for pool in pools:
                stack.callback(pool.shutdown, cancel_futures=True)
            trial.deny_call()
            for test in self:
                row = ROWS[test._testMethodName]
                trial.build(row)
                pool = expiring if "expires" in row.words else blocking if row.blocks else running
                arrangements = row.arrangements if self.complete else row.arrangements[:2 if row.blocks else 1]
                processes = max(1, row.processes // (1 if self.complete else 4))
                test.outcomes = {way: pool.submit(trial.Trial(row, way).run, processes) for way in arrangements}
            return super().run(result)


def descendants_of(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return [member for child in children_of(pid) for member in (child, *descendants_of(child))]
    return []


class KilledWithItsChildren(harness.Test):
    """Nobody is left to restore the borrowed thread, which was in restart_syscall."""

    ROW = states.Row("events", ["nanosleep_by_number", states.HOUR, "interrupted", "continued"])

    @staticmethod
    def kill_while_borrowed(subject):
        """Whether the moment was caught. A borrowed thread has another signal mask."""
        mask = status_field(subject.pid, "SigBlk")
        with Disturber(subject.pid, random.Random(0)).memattach("-d", "1ms") as memattach:
            deadline = time.monotonic() + harness.WAIT_TIMEOUT_S
            while status_field(subject.pid, "SigBlk") == mask:
                if memattach.child.poll() is not None:
                    Disturber.check_status(memattach)
                    return False
                assert time.monotonic() < deadline, memattach.output
            os.killpg(memattach.pid, signal.SIGSTOP)
            family = descendants_of(memattach.pid)
            caught = status_field(subject.pid, "SigBlk") != mask
            for pid in (*family, memattach.pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not is_traced(subject.pid) and status_field(subject.pid, "SigBlk") == mask, "it is restored")
        subject.await_sleep()
        return caught

    def test_a_sleep_goes_on(self):
        wanted, catches = trial.bare_report(self.ROW, "alone"), []

        def caught_often_enough():
            with trial.Subject(self.ROW, "alone") as subject:
                catches.append(self.kill_while_borrowed(subject))
                self.assertEqual(subject.report(), wanted)
            return sum(catches) == 5

        wait_until(caught_often_enough, "memattach was killed five times while it had borrowed the thread")


class SignalsUnderRun(harness.Test):
    def check_each_arrives_once(self, send):
        memattach = self.record(program("programs/harmless/names_signals.c"))
        # Lower signals are taken first, so a second copy would come before this one.
        last = signal.SIGRTMIN + 5
        for number in (signal.SIGRTMIN + 1, signal.SIGTERM) * 5:
            send(memattach.pid, number)
            memattach.expect(f"signal {number:d}\n")
            os.kill(memattach.pid, last)
            further = memattach.expect(f"(?s)(.*?)signal {last}\n")[1]
            self.assertEqual(re.findall(r"^signal \d+", further, re.M), [])

    def test_one_sent_to_the_group_arrives_once(self):
        self.check_each_arrives_once(os.killpg)

    def test_one_sent_to_memattach_arrives_once(self):
        self.check_each_arrives_once(os.kill)


def load_tests(loader, _tests, _pattern):
    complete = "--all" in sys.argv and not systems.CURRENT or bool(loader.testNamePatterns)
    return unittest.TestSuite([ConcurrentStates(loader.loadTestsFromTestCase(States), complete),
                               *map(loader.loadTestsFromTestCase, (KilledWithItsChildren, SignalsUnderRun))])

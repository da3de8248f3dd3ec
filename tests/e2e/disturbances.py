"""Everything that memattach does to a running process, each as one short step. The soak uses these too."""
import contextlib
import os
import signal
import time
from pathlib import Path

import harness
from harness import status_field, wait_until


class Refused(Exception):
    """memattach declined or gave up in an orderly way. The text is what it said."""


def is_traced(pid):
    for thread in Path(f"/proc/{pid}/task").glob("*"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if status_field(thread.name, "TracerPid") != "0":
                return True
    return False


class Disturber:
    """Each step raises Refused, or AssertionError if memattach fails in any other way."""

    def __init__(self, pid, random, wrapper=()):
        self.pid, self.random, self.wrapper = pid, random, wrapper
        # The latest durations, over which the moments for a kill are spread.
        self.attach_s = self.detach_s = 0.015

    def memattach(self, *arguments):
        # Without a preexec_fn, Python starts it by vfork, which is much cheaper.
        argv = [*self.wrapper, "memattach", *arguments, "-p", self.pid, "-o", os.devnull]
        return contextlib.closing(harness.Process(argv, preexec_fn=None))

    @staticmethod
    def check_status(memattach):
        if memattach.status() == harness.REFUSED:
            raise Refused(memattach.output)
        assert memattach.status() == 0, f"memattach exited with {memattach.status()}:\n{memattach.output}"

    def await_attach(self, memattach):
        started = time.monotonic()
        if not memattach.find(r"memattach: attached.*\n"):
            self.check_status(memattach)
            raise AssertionError(f"memattach did not attach:\n{memattach.output}")
        self.attach_s = time.monotonic() - started

    @contextlib.contextmanager
    def recording(self, *options):
        with self.memattach(*options) as memattach:
            self.await_attach(memattach)
            yield
            started = time.monotonic()
            memattach.child.send_signal(signal.SIGINT)
            memattach.find(r"memattach: recording of .*\n")
            self.detach_s = time.monotonic() - started
            self.await_output_end(memattach)
            self.check_status(memattach)

    @staticmethod
    def await_output_end(memattach):
        """That is when its children have ended too."""
        memattach.find(r"(?!)")

    def attach(self):
        with self.recording():
            pass

    def leak_scan(self):
        with self.recording("--find-leaks"):
            pass

    def snapshot(self, *options):
        with self.memattach("snapshot", *options) as memattach:
            self.await_output_end(memattach)
            self.check_status(memattach)

    def paused_snapshot(self):
        self.snapshot("--pause")

    def kill_within(self, memattach, seconds):
        time.sleep(self.random.uniform(0, min(seconds, 0.1)))
        memattach.child.kill()
        self.await_output_end(memattach)
        wait_until(lambda: not is_traced(self.pid), "the killed memattach has let go")

    def killed_attach(self):
        with self.memattach() as memattach:
            self.kill_within(memattach, self.attach_s)

    def killed_detach(self):
        with self.memattach() as memattach:
            self.await_attach(memattach)
            memattach.child.send_signal(signal.SIGINT)
            self.kill_within(memattach, self.detach_s)

"""Attaches memattach to a process for the length of a `with` block."""
import contextlib
import json
import signal
import subprocess
from pathlib import Path


@contextlib.contextmanager
def attached(pid, trace, options=()):
    """Gives the reader's pid. Afterwards the hooks are out and the trace is complete."""
    with subprocess.Popen(["memattach", "-p", str(pid), "-o", trace, *options], stderr=subprocess.PIPE, text=True) as memattach:
        try:
            words = ""
            while "memattach: attached" not in words:
                words += memattach.stderr.readline() or fail(f"memattach did not attach:\n{words}")
            yield int(Path(f"/proc/{memattach.pid}/task/{memattach.pid}/children").read_text())
        finally:
            memattach.send_signal(signal.SIGINT)
            words += memattach.stderr.read()
    if memattach.returncode:
        fail(f"memattach exited with {memattach.returncode}:\n{words}")


def totals(trace, *options):
    done = subprocess.run(["memreport", "--format=json", "--top=1", *options, trace], capture_output=True, text=True)
    return json.loads(done.stdout)["totals"] if done.returncode == 0 else fail(done.stderr)


def fail(message):
    raise SystemExit(message)

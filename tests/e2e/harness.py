"""Starts real programs and the two commands, and waits on conditions with a deadline."""
import atexit
import contextlib
import ctypes
import functools
import json
import os
import pty
import re
import select
import shutil
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

import systems

TESTS = Path(__file__).resolve().parent.parent
TOP = TESTS.parent
WAIT_TIMEOUT_S = 60
REFUSED = 125
# Begins the reason of a skip that no installation could cure. Such a test is not counted.
NOT_APPLICABLE = "not on this system: "
NAMELESS_UID = 54321
AS_NAMELESS_USER = ["setpriv", f"--reuid={NAMELESS_UID}", f"--regid={NAMELESS_UID}", "--clear-groups"]

SCRATCH = Path(tempfile.mkdtemp(prefix="memattach-tests-"))
SCRATCH.chmod(0o755)
atexit.register(shutil.rmtree, SCRATCH)
SANITIZER_LOGS = SCRATCH / "sanitizer"
SANITIZER_LOGS.mkdir()
SANITIZER_LOGS.chmod(0o1777)
os.environ.pop("DEBUGINFOD_URLS", None)
os.environ["ASAN_OPTIONS"] = f"log_path={SANITIZER_LOGS}/asan:verify_asan_link_order=0"
os.environ["UBSAN_OPTIONS"] = f"log_path={SANITIZER_LOGS}/ubsan:print_stacktrace=1"
# The check attaches to its own process: that fails under a tracer, and hangs if a SIGCONT arrives meanwhile.
WITHOUT_LEAK_CHECK = ["env", f"ASAN_OPTIONS={os.environ['ASAN_OPTIONS']}:detect_leaks=0"]

GLIBC = systems.CURRENT.glibc if systems.CURRENT else systems.host_glibc()  # the minor version
# The start of the name of libc's file.
LIBC_FILE = "libc.so" if GLIBC >= 34 else "libc-2."
LIBC = ctypes.CDLL(None)
ORIGINAL_PATH = os.environ["PATH"]
BUILD = Path()


def use_build(folder):
    global BUILD
    BUILD = folder
    os.environ["PATH"] = f"{folder}:{ORIGINAL_PATH}:/usr/sbin"


def small_environment(**extra):
    """For a test that prints the environment, which may hold secrets."""
    return {name: os.environ[name] for name in ("PATH", "ASAN_OPTIONS", "UBSAN_OPTIONS")} | extra


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            raise unittest.SkipTest(f"{program} is not installed")


def is_sanitized():
    return "--enable-sanitizers" in (BUILD / "config.log").read_text()


def need_root():
    if os.geteuid() != 0:
        raise unittest.SkipTest("needs root")


def need_glibc(minor):
    if GLIBC < minor:
        raise unittest.SkipTest(f"{NOT_APPLICABLE}needs glibc 2.{minor}")


def need_host_libraries(what):
    """For a program that loads something which was built for the host's glibc."""
    if systems.OLDER:
        raise unittest.SkipTest(f"{NOT_APPLICABLE}{what} needs the host's glibc")


def wait_until(condition, what):
    deadline = time.monotonic() + WAIT_TIMEOUT_S
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited in vain until {what}")
        time.sleep(0.005)
    return result


def run(*argv, **options):
    options = {"timeout": WAIT_TIMEOUT_S, "input": "", **options}
    return subprocess.run(list(map(str, argv)), capture_output=True, text=True, errors="surrogateescape", **options)


def output_of(*argv, **options):
    done = run(*argv, **options)
    assert done.returncode == 0, f"{argv} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def compile_to(output, source, recipe):
    compiler, *flags = recipe.split()
    need(compiler)
    need(*(f"ld.{linker}" for linker in re.findall(r"-fuse-ld=(\w+)", recipe)))
    if compiler not in ("gcc", "g++", "clang", "clang++") or re.search(r"-fsanitize|/libmemattach\.so", recipe):
        need_host_libraries(output.name)
    for library in (flag[2:] for flag in flags if flag.startswith("-l")):
        name = library[1:] if library.startswith(":") else f"lib{library}.so"
        if output_of(compiler, f"-print-file-name={name}").strip() == name:
            raise unittest.SkipTest(f"{name} is not installed")
        if systems.OLDER and not systems.OLDER.find_library(name):
            need_host_libraries(name)
    if systems.OLDER and "-nostdlib" not in flags:
        flags += systems.OLDER.compiler_flags(compiler, flags)
    output.parent.mkdir(parents=True, exist_ok=True)
    output_of(compiler, source, *([] if compiler == "rustc" else [f"-I{TESTS}/cases"]), *flags, "-o", output)
    return output


@functools.cache
def program(source, recipe="gcc -O2 -g -pthread"):
    """Builds a file below tests/, once."""
    folder = Path(tempfile.mkdtemp(dir=SCRATCH))
    folder.chmod(0o755)
    return compile_to(folder / Path(source).stem, TESTS / source, recipe)


def copy_with_libraries(binary, root):
    """Makes a root in which /program runs, given LD_LIBRARY_PATH=/lib64."""
    loader, usual = re.search(r"interpreter: (.*)\]", output_of("readelf", "-l", binary))[1], f"/lib64/{systems.LOADER}"
    (root / "lib64").mkdir(parents=True, exist_ok=True)
    for library in (loader, *re.findall(r"=> (/\S+)", output_of(loader, "--list", binary))):
        shutil.copy(library, root / "lib64")
    shutil.copy(binary, root / "program")
    (root / "program").write_bytes(binary.read_bytes().replace(loader.encode(), usual.ljust(len(loader), "\0").encode(), 1))


@functools.cache
def go_program(source, *options):
    need("go")
    output_of("go", "build", *options, "-o", SCRATCH / Path(source).stem, TESTS / source,
              env={**os.environ, "GOCACHE": str(SCRATCH / "go"), "GOTOOLCHAIN": "local"}, timeout=300)
    return SCRATCH / Path(source).stem


@functools.cache
def installed_copy(build):
    """The bin folder of an installation that has been moved, to a path that LD_PRELOAD would split."""
    root = SCRATCH / f"moved {build.name}:here"
    output_of("make", "-C", build, "install", f"DESTDIR={root}", umask=0o022)
    return next(root.rglob("bin/memreport")).parent


def allow_any_tracer():
    LIBC.prctl(0x59616d61, ctypes.c_ulong(-1), 0, 0, 0)  # PR_SET_PTRACER, for Yama


def children_of(pid):
    children = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # the thread has ended
            children += map(int, path.read_text().split())
    return children


def mapped_files(pid):
    return set(re.findall(r" (/.*)", Path(f"/proc/{pid}/maps").read_text()))


def status_field(pid, name):
    return re.search(rf"^{name}:\s*(\S+)", Path(f"/proc/{pid}/status").read_text(), re.M)[1]


def command_line(pid):
    """Empty for a process that has ended."""
    try:
        return Path(f"/proc/{pid}/cmdline").read_text(errors="replace")
    except OSError:
        return ""


def helpers_of(memattach, job):
    return [pid for pid in children_of(memattach.pid) if command_line(pid).endswith(f"\0{job}\0")]


def reader_of(memattach):
    return helpers_of(memattach, "record")[0]


def has_ended(pid):
    try:
        return status_field(pid, "State") == "Z" and status_field(pid, "Threads") == "1"
    except (FileNotFoundError, ProcessLookupError):
        return True


def start_time(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19]


def later_kill(pid, send=os.kill):
    """Returns a function that kills the process, or with os.killpg its group. By then the id may be another suite's."""
    started = start_time(pid)

    def kill():
        if start_time(pid) in (started, None):
            with contextlib.suppress(ProcessLookupError):
                send(pid, signal.SIGKILL)
    return kill


class Process:
    """A child in a session of its own, with both outputs on one pipe or on a terminal."""

    def __init__(self, argv, terminal=False, **options):
        argv, self.output, self.searched = list(map(str, argv)), "", 0
        options = {"preexec_fn": allow_any_tracer, "bufsize": 0, **options}
        if terminal:
            self.reading, theirs = pty.openpty()
            self.child = subprocess.Popen(["setsid", "--ctty", *argv], stdin=theirs, stdout=theirs, stderr=theirs, **options)
            self.writing = self.reading
            os.close(theirs)
        else:
            self.child = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                                          start_new_session=True, **options)
            self.reading, self.writing = self.child.stdout.fileno(), self.child.stdin.fileno()
        self.pid = self.child.pid
        self.kill_group = later_kill(self.pid, os.killpg)

    def close(self):
        self.kill_group()
        self.child.wait()
        if self.child.stdin:
            self.child.stdin.close()
            self.child.stdout.close()
        else:
            os.close(self.reading)

    def read_more(self, timeout):
        if not select.select([self.reading], [], [], timeout)[0]:
            return None
        try:
            chunk = os.read(self.reading, 65536)
        except OSError:  # how a terminal ends
            chunk = b""
        self.output += chunk.decode(errors="replace")
        return bool(chunk)

    def find(self, pattern):
        """The next match in the output, or None once that has ended."""
        deadline = time.monotonic() + WAIT_TIMEOUT_S
        while not (match := re.compile(pattern).search(self.output, self.searched)):
            more = self.read_more(max(0, deadline - time.monotonic()))
            assert more is not None, f"no {pattern!r} came; so far:\n{self.output}"
            if not more:
                return None
        self.searched = match.end()
        return match

    def expect(self, pattern):
        match = self.find(pattern)
        assert match, f"ended with {self.status()} before {pattern!r}:\n{self.output}"
        return match

    def send(self, text="\n"):
        try:
            os.write(self.writing, text.encode())
        except BrokenPipeError:
            pass

    def status(self):
        """The exit status, or minus the signal."""
        status = self.child.wait(WAIT_TIMEOUT_S)
        while self.read_more(0):
            pass
        return status

    def work(self):
        """Takes a program of tests/cases/target.h from "ready" to "done"."""
        self.send()
        self.expect(r"done\r?\n")

    def finish(self, wanted=0):
        self.send()
        assert self.status() == wanted, f"exited with {self.status()}:\n{self.output}"

    def detach(self):
        self.child.send_signal(signal.SIGINT)
        assert self.status() == 0, f"memattach exited with {self.status()}:\n{self.output}"


def report(trace, *options):
    return json.loads(output_of("memreport", "--format=json", *options, trace))


def folded(trace, cost="leaked", *options):
    """The cost of each stack, by its tuple of frames."""
    lines = output_of("memreport", "--format=folded", f"--cost={cost}", *options, trace).splitlines()
    return {tuple(line.rpartition(" ")[0].split(";")): int(line.rpartition(" ")[2]) for line in lines}


def cost_under(stacks, function):
    frame = re.compile(rf"(?<!\w){re.escape(function)}(?!\w)")
    return sum(cost for stack, cost in stacks.items() if any(map(frame.search, stack)))


class Test(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(dir=SCRATCH))
        self.folder.chmod(0o755)
        self.trace = self.folder / "trace.zst"
        self.addCleanup(self.check_sanitizer_logs)

    def check_sanitizer_logs(self):
        logs = ""
        for path in SANITIZER_LOGS.iterdir():
            logs += path.read_text()
            path.unlink()
        # Killing a process while its leak check runs leaves notes too, but no report.
        self.assertFalse(re.search("ERROR:|runtime error:", logs), logs)

    def spawn(self, *argv, **options):
        process = Process(argv, **{"cwd": self.folder, **options})
        self.addCleanup(process.close)
        return process

    def start(self, *argv, **options):
        process = self.spawn(*argv, **options)
        process.expect(r"ready\r?\n")
        return process

    def record(self, *argv, options=(), **spawning):
        return self.start("memattach", "run", "-o", self.trace, *options, "--", *argv, **spawning)

    def attach(self, pid, *options, **spawning):
        memattach = self.spawn("memattach", "-p", pid, "-o", self.trace, *options, **spawning)
        memattach.expect(r"memattach: attached.*\n")
        return memattach

    def attach_for_its_work(self, target, pid=None, options=()):
        memattach = self.attach(pid or target.pid, *options)
        target.work()
        memattach.detach()
        target.finish()
        return memattach

    def in_seeming_cgroup(self, files):
        """A wrapper for a command, which sees these files as those of the root cgroup."""
        need_root()
        groups = Path(tempfile.mkdtemp(dir=self.folder))
        for name, text in files.items():
            (groups / name).write_text(f"{text}\n")
        return ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /sys/fs/cgroup && exec "$@"', groups]

    def assert_leaked(self, function, size, trace=None):
        stacks = folded(trace or self.trace)
        self.assertEqual(cost_under(stacks, function), size, stacks)

    def assert_refused(self, argv, message, status=REFUSED, **options):
        done = run(*argv, **{"cwd": self.folder, **options})
        self.assertEqual(done.returncode, status, done.stderr)
        self.assertRegex(done.stderr, message)
        self.assertEqual(done.stdout, "")

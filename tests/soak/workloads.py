"""The programs of the soak, each with a request whose answer is known."""
import contextlib
import functools
import gzip
import hashlib
import http.client
import os
import select
import shutil
import signal
import socket
import sys
import time
from pathlib import Path

import harness
import nginx
import postgres
from harness import children_of, wait_until

HERE = Path(__file__).resolve().parent
# A timer is longer than the time between two attaches, so one that each of them restarts never fires.
TIMER_MS, LATE_MS, TIMER_CHANCE = 500, 2000, 0.02


class Workload(harness.Test):
    """Subclasses have launch(), request() and finish(). The last two raise if the program misbehaves."""

    # How far the program itself may raise the counts of soak.footprint().
    OWN_GROWTH = {}

    def __init__(self, random):
        super().__init__()
        self.random = random

    def __enter__(self):
        self.setUp()
        try:
            self.launch()
            self.request()
        except BaseException:
            self.doCleanups()
            raise
        return self

    def __exit__(self, failure, *_):
        clean = self.doCleanups()
        shutil.rmtree(self.folder)
        assert clean or failure, "it did not shut down, or a sanitizer reported an error"

    def processes(self):
        """The first is the one that answers."""
        return [self.process.pid]

    def now_and_then_check_timer(self, wait):
        if self.random.random() < TIMER_CHANCE:
            started = time.monotonic()
            wait()
            elapsed_ms = (time.monotonic() - started) * 1000
            assert TIMER_MS - 5 < elapsed_ms < TIMER_MS + LATE_MS, f"a timer of {TIMER_MS} ms took {elapsed_ms:.0f} ms"

    def assert_exits_well(self):
        self.assertEqual(self.process.status(), 0, self.process.output[-2000:])


class Dd(Workload):
    """It counts a short read as a block, so its output is then short too."""

    BLOCK = 2 << 20

    def launch(self):
        # Without a count it ends at the closed pipe, and says how many reads were short.
        self.process = self.spawn("sh", "-c", f"trap '' PIPE; LC_ALL=C exec dd if=/dev/urandom bs={self.BLOCK} 2>summary")
        self.received = 0

    def request(self):
        wanted = self.received + self.BLOCK
        while self.received < wanted:
            assert select.select([self.process.reading], [], [], harness.WAIT_TIMEOUT_S)[0], "it hangs"
            count = len(os.read(self.process.reading, min(wanted - self.received, 1 << 16)))
            assert count, f"it ended with {self.process.status()}"
            self.received += count

    def finish(self):
        self.process.child.stdout.close()
        self.assertEqual(self.process.child.wait(harness.WAIT_TIMEOUT_S), 1)
        blocks = self.received // self.BLOCK
        self.assertRegex((self.folder / "summary").read_text(),
                         rf"Broken pipe\n{blocks + 1}\+0 records in\n{blocks}\+[01] records out")


class Gzip(Workload):
    def launch(self):
        harness.need("gzip")
        self.process, self.sent = self.spawn("sh", "-c", "exec gzip -1 >out.gz"), hashlib.sha256()
        os.set_blocking(self.process.writing, False)

    def request(self):
        # More than the pipe holds, so that gzip has taken some by the end.
        text = self.random.randbytes(40000).hex().encode()
        self.sent.update(text)
        while text:
            assert select.select([], [self.process.writing], [], harness.WAIT_TIMEOUT_S)[1], "it hangs"
            text = text[os.write(self.process.writing, text):]

    def finish(self):
        self.process.child.stdin.close()
        self.assert_exits_well()
        self.assertEqual(hashlib.sha256(gzip.decompress((self.folder / "out.gz").read_bytes())).digest(), self.sent.digest())


class Nginx(Workload):
    # The worker may not yet have closed the page.
    OWN_GROWTH = {"descriptors": 1}

    def launch(self):
        self.page, port = self.random.randbytes(300000), nginx.free_port()
        (self.folder / "page").write_bytes(self.page)
        (self.folder / "page").chmod(0o644)
        self.process, self.workers = nginx.start(self, f"listen 127.0.0.1:{port}; root {self.folder}; sendfile on;")
        self.client = http.client.HTTPConnection("127.0.0.1", port, timeout=harness.WAIT_TIMEOUT_S)
        self.addCleanup(self.client.close)

    def processes(self):
        return [*self.workers, self.process.pid]

    def request(self):
        start = self.random.randrange(len(self.page))
        self.client.request("GET", "/page", headers={"Range": f"bytes={start}-"})
        reply = self.client.getresponse()
        assert (reply.status, reply.read()) == (206, self.page[start:]), f"a wrong reply, with status {reply.status}"

    def finish(self):
        self.assertEqual(children_of(self.process.pid), self.workers)
        self.client.close()
        self.process.child.send_signal(signal.SIGQUIT)
        self.assert_exits_well()
        self.assertNotRegex(self.process.output, r"\[(error|crit|alert|emerg)\]")


class Redis(Workload):
    # A save has a pipe to its child, and jemalloc maps as it likes.
    OWN_GROWTH = {"descriptors": 2, "mappings": 10}

    def launch(self):
        harness.need("redis-server")
        self.process = self.spawn("redis-server", "--port", "0", "--unixsocket", "socket", "--save", "")
        self.process.expect("(?i)ready to accept connections")
        self.client = socket.socket(socket.AF_UNIX)
        self.addCleanup(self.client.close)
        self.client.settimeout(harness.WAIT_TIMEOUT_S)
        self.client.connect(str(self.folder / "socket"))
        self.replies, self.values, self.requests = self.client.makefile("rb"), {}, 0
        self.addCleanup(self.replies.close)

    def command(self, text):
        self.client.sendall(f"{text}\r\n".encode())
        reply = self.replies.readline().decode().rstrip()
        return self.replies.read(int(reply[1:]) + 2).decode()[:-2] if reply.startswith("$") else reply

    def await_save(self):
        wait_until(lambda: "rdb_bgsave_in_progress:0" in self.command("INFO persistence"), "the save has ended")
        self.assertIn("rdb_last_bgsave_status:ok", self.command("INFO persistence"))

    def request(self):
        key, value = self.random.randrange(50), self.random.randbytes(self.random.randrange(1, 8000)).hex()
        self.values[key], self.requests = value, self.requests + 1
        self.assertEqual(self.command(f"SET {key} {value}"), "+OK")
        key = self.random.choice(list(self.values))
        self.assertEqual(self.command(f"GET {key}"), self.values[key])
        self.assertEqual(self.command("INCR requests"), f":{self.requests}")
        self.now_and_then_check_timer(lambda: self.assertEqual(self.command(f"BLPOP absent {TIMER_MS / 1000}"), "*-1"))
        if self.random.random() < 0.02:
            self.assertEqual(self.command("BGSAVE"), "+Background saving started")
            self.await_save()
            self.process.read_more(0)

    def finish(self):
        self.assertEqual(self.command("SHUTDOWN NOSAVE"), "")
        self.assert_exits_well()


class Postgres(Workload):
    # A backend opens the files of its tables as it needs them.
    OWN_GROWTH = {"descriptors": 10, "mappings": 5}

    @staticmethod
    @functools.cache
    def cluster():
        return postgres.Cluster(postgres.installations()[0])

    def launch(self):
        self.running = contextlib.ExitStack()
        self.addCleanup(self.running.close)
        self.process = self.running.enter_context(self.cluster().running()).server
        self.permanent = children_of(self.process.pid)
        self.session, self.total = postgres.Session(self.cluster()), 0
        self.running.callback(self.session.close)
        self.session.query("drop table if exists amounts; create table amounts (amount int);")

    def processes(self):
        return [self.session.backend, self.process.pid, *self.permanent]

    def request(self):
        amount = self.random.randrange(1, 20000)
        self.total += amount
        answer = self.session.query(f"insert into amounts values ({amount}); "
                                    f"select sum(amount), md5(repeat('x', {amount})) from amounts;")
        self.assertEqual(answer, f"{self.total}|{hashlib.md5(b'x' * amount).hexdigest()}")
        self.now_and_then_check_timer(lambda: self.assertEqual(self.session.query(f"select pg_sleep({TIMER_MS / 1000});"), ""))
        if self.random.random() < 0.02:
            self.assertEqual(self.cluster().query("select sum(amount) from amounts;"), str(self.total))

    def finish(self):
        self.assertLessEqual(set(self.permanent), set(children_of(self.process.pid)))
        self.session.send("\\q\n")
        self.assertEqual(self.session.status(), 0)
        self.process.child.send_signal(signal.SIGINT)
        self.assert_exits_well()
        self.assertNotRegex(self.process.output, "ERROR|PANIC|terminated by|exited with exit code [^1]")


class Script(Workload):
    """Answers "digest N" with the SHA-256 of so many x's, and "sleep MS" with "slept"."""

    def ask(self, line):
        self.process.send(f"{line}\n")
        return self.process.expect(r"(.*)\n")[1]

    def request(self):
        size = self.random.randrange(200000)
        self.assertEqual(self.ask(f"digest {size}"), hashlib.sha256(b"x" * size).hexdigest())
        self.now_and_then_check_timer(lambda: self.assertEqual(self.ask(f"sleep {TIMER_MS}"), "slept"))

    def finish(self):
        self.process.child.stdin.close()
        self.assert_exits_well()


class Node(Script):
    # V8 maps its heap in many small pieces.
    OWN_GROWTH = {"mappings": 100}

    def launch(self):
        harness.need("node")
        self.process = self.start("node", HERE / "event_loop.js")


class Python(Script):
    OWN_GROWTH = {"mappings": 10}

    def launch(self):
        self.process = self.start(sys.executable, HERE / "forking.py")


# The slowest come first, so that they do not run alone at the end.
WORKLOADS = {"node": Node, "python": Python, "postgres": Postgres, "redis": Redis, "nginx": Nginx, "dd": Dd, "gzip": Gzip}

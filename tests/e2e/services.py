"""Real services under load, each of which can be started with a planted leak. Their code is in tests/services/."""
import contextlib
import os
import random
import re
import shutil
import signal
import socket
import tempfile
import threading
import time
from pathlib import Path

import harness
import nginx
import postgres
from harness import TESTS, output_of

SOURCES = TESTS / "services"
SNAPSHOT = "snapshot"
COMPILING = threading.Lock()


def program(source, recipe):
    """Trials start side by side, and would each compile the same program."""
    with COMPILING:
        return harness.program(source, recipe)


class Service(contextlib.ExitStack):
    """`start` sets `pid`, and `request` makes the service do one piece of work."""
    source = ""
    warm_up, requests, per_second = 3000, 3000, 250
    # How the path that holds each leak starts.
    holders = {}
    # The further requests after which a leak holds more than any cache.
    to_outgrow = {}

    def __init__(self, leak):
        super().__init__()
        self.leak, self.served, self.pid = leak, 0, 0
        self.folder = Path(tempfile.mkdtemp(dir=harness.SCRATCH))
        self.folder.chmod(0o755)
        self.address = self.folder / "socket"
        self.environment = {**os.environ, "LEAK": leak, "PYTHONDONTWRITEBYTECODE": "1"}

    @classmethod
    def planted_lines(cls):
        """By the name of the leak."""
        lines = enumerate((SOURCES / cls.source).read_text().splitlines(), 1)
        return {match[1]: number for number, line in lines if (match := re.search(r" leak: (\w+)$", line))}

    def spawn(self, *argv):
        process = harness.Process(argv, cwd=self.folder, env=self.environment)
        self.callback(process.close)
        return process

    def request(self, number):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(harness.WAIT_TIMEOUT_S)
            connection.connect(str(self.address))
            connection.sendall(b"GET /orders/%d HTTP/1.0\r\nHost: shop\r\n\r\n" % number)
            reply = b"".join(iter(lambda: connection.recv(65536), b""))
        assert re.match(rb"HTTP/1.. 200 ", reply), reply

    def load(self, count, per_second=None):
        """A client that is held up does not catch up in a burst."""
        due = time.monotonic()
        for _ in range(count):
            self.served += 1
            self.request(self.served)
            if per_second:
                due = max(due + 1 / per_second, time.monotonic() - 0.1)
                time.sleep(max(0, due - time.monotonic()))

    def record(self, *options):
        """Attaches to the warm service as a user would, and gives the traces."""
        self.start()
        self.load(self.warm_up)
        memattach = self.spawn("memattach", "-f", "-p", self.pid, *options)
        memattach.expect(r"memattach: attached.*\n")
        self.load(self.requests, self.per_second)
        memattach.detach()
        assert "cannot" not in memattach.output, memattach.output
        return sorted(self.folder.glob("*.zst"))

    def leak_on(self, count):
        """A slow leak is in every twentieth order, so only those are placed."""
        for _ in range(count):
            self.served += 20 - self.served % 20 if self.leak == "slow" else 1
            self.request(self.served)

    def busiest(self):
        return max(harness.children_of(self.pid) or [self.pid], key=lambda pid: int(harness.status_field(pid, "RssAnon")))

    def snapshot(self):
        """Of the largest process, once the service has run on until it has clearly grown."""
        path = self.folder / SNAPSHOT
        self.leak_on(self.to_outgrow.get(self.leak, 0))
        output_of("memattach", "snapshot", "-p", self.busiest(), "-o", path)
        return path


class Flask(Service):
    source, arguments = "shop.py", ["--workers=1", "--threads=4"]
    holders = {"list": "shop . audit", "dict": "shop . receipts", "closure": "shop . listeners", "buffer": "shop . journal",
               "slow": "shop . slow"}
    to_outgrow = {"slow": 6000}

    def start(self):
        harness.need("gunicorn")
        master = self.spawn("gunicorn", f"--bind=unix:{self.address}", f"--pythonpath={SOURCES}", *self.arguments, "shop:app")
        master.expect("Booting worker")
        self.pid = master.pid


class RecycledFlask(Flask):
    """Each worker fills its caches anew, and lives long enough for that."""
    arguments = ["--config=settings.py", "--env=CACHE_SIZE=100"]
    warm_up, requests = 400, 4000
    to_outgrow = {**dict.fromkeys(Flask.holders, 1000), "slow": 6000}

    def start(self):
        (self.folder / "settings.py").write_text("workers, max_requests, max_requests_jitter = 2, 600, 150\n")
        super().start()

    def leak_on(self, count):
        """Recycling keeps a worker from growing. So a user who wants to see the leak turns it off, and reloads."""
        old = set(harness.children_of(self.pid))
        (self.folder / "settings.py").write_text("workers = 1\n")
        os.kill(self.pid, signal.SIGHUP)
        harness.wait_until(lambda: len(now := set(harness.children_of(self.pid))) == 1 and not now & old, "a new worker")
        super().leak_on(count)


class Sinatra(Service):
    source = "shop.ru"
    holders = {"array": "Shop . AUDIT", "hash": "Shop . RECEIPTS", "method": "Shop", "string": "Shop . JOURNAL",
               "slow": "Shop . SLOW"}
    to_outgrow = {"slow": 6000}

    def start(self):
        harness.need("puma")
        server = self.spawn("puma", f"--bind=unix://{self.address}", "--environment=production", "--threads=4:4",
                            SOURCES / self.source)
        server.expect("Use Ctrl-C")
        self.pid = server.pid


class Nginx(Service):
    source, warm_up, requests, per_second = "shop.lua", 8000, 6000, 500
    holders = {"table": "shop . audit", "string": "shop . receipts", "closure": "shop . listeners", "slow": "shop . slow"}
    to_outgrow = {"slow": 8000}

    def start(self):
        shutil.copy(SOURCES / self.source, self.folder)
        master, _ = nginx.start(self, f'listen unix:{self.address}; location / {{ content_by_lua_block {{ require "shop"() }} }}',
                                http=f'lua_package_path "{self.folder}/?.lua;;"; lua_shared_dict totals 1m;',
                                main=f"env LEAK; {nginx.load_lua()}", workers=2)
        self.pid = master.pid


class Redis(Service):
    """It is at maxmemory, and the recording is too short to replace all its keys."""
    source, warm_up = "redis_module.c", 8000
    holders = {"kept": "receipts", **dict.fromkeys(["malloc", "counted", "string", "slow"], "[unreachable]")}
    to_outgrow = {"malloc": 17000, "counted": 9000, "string": 11000, "kept": 9000, "slow": 5000000}

    def start(self):
        harness.need("redis-server")
        module = program(f"services/{self.source}", "gcc -O2 -g -shared -fPIC")
        server = self.spawn("redis-server", "--port", "0", "--unixsocket", self.address, "--save", "", "--loadmodule", module,
                            "--maxmemory", "80mb", "--maxmemory-policy", "allkeys-lru")
        server.expect("(?i)ready to accept connections")
        self.pid, self.random = server.pid, random.Random(1)
        self.connection = self.enter_context(socket.socket(socket.AF_UNIX))
        self.connection.connect(str(self.address))
        self.replies = self.enter_context(self.connection.makefile("rb"))

    def request(self, number):
        key = self.random.randrange
        commands = [f"SET page:{key(10 ** 6)} {'v' * key(100, 2500)}" for _ in range(8)]
        commands += [f"HSET user:{key(10 ** 6)} name {'n' * 40} visits 1", f"SETEX token:{number} 3 {'t' * 200}",
                     f"LPUSH recent {number}", "LTRIM recent 0 999", f"STRLEN page:{key(10 ** 6)}"]
        # A leak that counts towards maxmemory would fill Redis during the warm-up.
        commands += ["SHOP.PRICE"] * (number > self.warm_up - 100)
        self.connection.sendall("".join(f"{command}\r\n" for command in commands).encode())
        replies = [self.replies.readline() for _ in commands]
        assert all(reply[:1] in (b"+", b":") for reply in replies), replies

    def leak_on(self, count):
        """Only the command that leaks, in pipelines."""
        for _ in range(count // 1000):
            self.connection.sendall(b"SHOP.PRICE\r\n" * 1000)
            assert self.replies.read(4000) == b":1\r\n" * 1000


class Postgres(Service):
    source, warm_up = "postgres_extension.c", 200
    holders = {"chunk": "memory context CacheMemoryContext", "context": "memory context prices", "malloc": "[unreachable]",
               "kept": "memory context TopMemoryContext . receipts", "slow": "memory context TopMemoryContext . [no variable]"}
    to_outgrow = {"kept": 1300, "slow": 300000}

    def start(self):
        programs = postgres.installations()[0]
        cluster = postgres.Cluster(programs)
        module = next(programs.parent.glob("lib/**/autoinc.so"))
        extension = program(f"services/{self.source}", f"gcc -O2 -g -shared -fPIC -Wl,--no-as-needed {module}")
        self.enter_context(cluster.running("env", f"LEAK={self.leak}"))
        cluster.query(f"""create function price() returns int as '{extension}' language c;
            create table orders (id int primary key, customer int, total int, note text);
            create index on orders (customer);
            create function place(n int) returns int language plpgsql as $$ begin
                insert into orders values (n, n * 7919 % 100003, price(), repeat('wrap it ', n % 30));
                return (select count(*) from orders where customer < n % 1000); end $$;""")
        self.pid, self.sessions = cluster.server.pid, [postgres.Session(cluster) for _ in range(3)]
        for session in self.sessions:
            self.callback(session.close)

    def request(self, number):
        session = self.sessions[number % len(self.sessions)]
        session.output, session.searched = "", 0
        answer = session.query(f"select place({number}); update orders set total = total + 1 where id = {number // 2};"
                               f"select json_agg(o) is null from orders o where id > {number - 20};")
        assert re.fullmatch(r"\d+\nf", answer), answer

    def leak_on(self, count):
        """Only the function that leaks, once for each row."""
        assert self.sessions[0].query(f"select count(price()) from (select generate_series(1, {count})) rows;") == str(count)

    def busiest(self):
        return self.sessions[0].backend


class Cpp(Service):
    source, warm_up = "shop.cpp", 5000
    holders = {"map": "receipts", "vector": "sales", "cycle": "[unreachable]", "slow": "[unreachable]"}
    to_outgrow = {"slow": 16000}

    def start(self):
        server = self.spawn(program(f"services/{self.source}", "g++ -O2 -g -pthread"), self.address)
        server.expect("ready")
        self.pid = server.pid


SERVICES = [Flask, RecycledFlask, Sinatra, Nginx, Redis, Postgres, Cpp]


def verdicts(traces):
    """The growing sites as (file's name, line), in the order of the text and of the JSON."""
    text = output_of("memreport", *traces)
    section = re.search(r"(?ms)^Growing\n(.*?)(?:^Other sites|\Z)", text)
    # No service maps memory itself. That claim would stand above the sites.
    in_text = [(claim, 0) for claim in re.findall(r"(?m)^Memory that the program maps itself is growing", text)]
    in_text += [(Path(file).name, int(line or 0)) for file, line in
                re.findall(r"(?m)^ {8}at .*? *(\S+?)(?::(\d+))?$", section[1] if section else "")]
    sites = [site["site"] for site in harness.report(traces[0], "--top=20", *traces[1:])["sites"] if site["trend"] == "growing"]
    return in_text, [(Path(site.get("file") or site["function"]).name, site.get("line", 0)) for site in sites]


class Trial:
    """One service with one leak or none, recorded in one way."""

    def __init__(self, service, leak, is_sampled):
        self.service, self.leak, self.options = service, leak, ["--sample"] * is_sampled
        self.name = f"{service.__name__}-{leak or 'healthy'}-{'sampled' if is_sampled else 'exact'}"
        self.planted = [(service.source, service.planted_lines()[leak])] if leak else []

    def record(self, times_as_long=1, with_snapshot=False):
        """The snapshot of a leaking service comes last."""
        with self.service(self.leak) as service:
            service.requests *= times_as_long
            traces = service.record(*self.options)
            return traces + [service.snapshot()] if with_snapshot and self.leak else traces

    def holder_problem(self, snapshot):
        """Garbage comes and goes with the collector, so it may be anywhere in the list."""
        wanted = self.service.holders[self.leak]
        section = re.search(r"(?m)^Held by\n((?:.+\n)+)", output_of("memreport", snapshot))
        paths = [path for path in re.findall(r"(?m)^ +[\d.]+ \w+  (.*)  in ", section[1]) if not path.endswith("garbage]")]
        return "" if f"{paths[0]} ".startswith(f"{wanted} ") else f"wanted {wanted} as the first holder, of {paths}"

    def problem(self, traces):
        in_text, in_json = verdicts(traces)
        is_right = in_text[:1] == in_json[:1] == self.planted
        return "" if is_right else f"wanted {self.planted} first; the text has {in_text}, and JSON {in_json[:5]}"


def trials_of(service):
    """A slow leak is smaller than one sampling interval."""
    return [Trial(service, leak, is_sampled) for leak in ["", *service.planted_lines()] for is_sampled in (False, True)
            if (leak, is_sampled) != ("slow", True)]

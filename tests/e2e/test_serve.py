"""memattach watch --listen, with its real clients: Prometheus, promtool and go tool pprof."""
import contextlib
import http.client
import json
import os
import re
import select
import shutil
import signal
import socket
import time
import urllib.parse
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
import pprof
from harness import TOP, WAIT_TIMEOUT_S, output_of, program, status_field, wait_until

BLOCK = 4096
HOLD = "hold (served.c:13)"
HEAP, ALLOCS = "/debug/pprof/heap", "/debug/pprof/allocs"


def fetch(address, path, method="GET", **options):
    with contextlib.closing(http.client.HTTPConnection(address, timeout=WAIT_TIMEOUT_S)) as connection:
        connection.request(method, path, **options)
        response = connection.getresponse()
        response.body = response.read()
        return response


def order(target, *orders):
    for text in orders:
        target.send(text)
        target.work()


class Served(harness.Test):
    def setUp(self):
        super().setUp()
        self.binary = Path(shutil.copy(program("programs/served.c"), self.folder / f"s{uuid.uuid4().hex[:12]}"))
        self.traces = self.folder / "traces"

    def watch(self, *options, listen="0", wrapper=()):
        self.memattach = self.spawn(*wrapper, "memattach", "watch", "--name", self.binary.name, "-o", self.traces, "--exact",
                                    "--listen", listen, *options)
        self.address = self.memattach.expect(r"listening on http://(\S+)/\n")[1]
        self.addCleanup(self.stop, self.memattach)
        self.assertEqual(self.get("/metrics").status, 200)

    def stop(self, memattach):
        if memattach.child.poll() is None:
            memattach.detach()

    def start_process(self, *orders):
        target = self.start(self.binary)
        self.memattach.expect(rf"memattach: attached.*\b{target.pid}\b")
        order(target, *orders)
        return target

    def get(self, path, method="GET", **options):
        return fetch(self.address, path, method, **options)

    def connect(self):
        host, _, port = self.address.rpartition(":")
        connection = socket.create_connection((host, int(port)), WAIT_TIMEOUT_S)
        self.addCleanup(connection.close)
        return connection

    def metrics(self):
        """By name, and by "name label" for those with a label."""
        lines = re.findall(r'^memattach_(\w+)(?:\{\w+="(.*)"\})? (-?\d+)$', self.get("/metrics").body.decode(), re.M)
        return {f"{name} {label}".strip(): int(value) for name, label, value in lines}

    def await_metrics(self, wanted):
        seen = {}

        def has_them():
            time.sleep(0.1)
            seen.clear()
            seen.update(self.metrics())
            return wanted.items() <= seen.items()

        with contextlib.suppress(AssertionError):
            wait_until(has_them, "the metrics are right")
        self.assertEqual({key: seen.get(key) for key in wanted}, wanted, seen)
        return seen

    def await_blocks(self, held, grown, **others):
        return self.await_metrics({f"site_bytes {HOLD}": held * BLOCK, f"site_growth_bytes_total {HOLD}": grown * BLOCK,
                                   **others})

    def profile(self, path):
        return pprof.Profile(f"http://{self.address}{path}")

    def server_and_opener(self):
        (server,) = [pid for pid in harness.children_of(self.memattach.pid) if "memattach-serve" in harness.command_line(pid)]
        return server, harness.children_of(server)[0]


class Metrics(Served):
    def test_prometheus_scrapes_them_and_hostile_names_stay_text(self):
        harness.need("prometheus", "promtool")
        name = b'x"} 1\nevil{a="\\\xff<script>pwned()</script>' + "é".encode() * 200
        output_of("objcopy", f"--redefine-sym=hold={os.fsdecode(name)}", program("programs/served.c", "gcc -O2"), self.binary)
        self.watch("--keep=5M")
        target = self.start_process("hold 100")
        shown = 'x"} 1\\x0aevil{a="\\\\xff<script>pwned()</script>'
        (self.folder / "prometheus.yml").write_text(json.dumps({
            "global": {"scrape_interval": "1s"}, "rule_files": [str(TOP / "share/data/prometheus/memattach.rules.yml")],
            "scrape_configs": [{"job_name": "watch", "static_configs": [{"targets": [self.address]}]}]}))
        prometheus = self.spawn("prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data",
                                "--web.listen-address=127.0.0.1:0")
        address = prometheus.expect(r'Listening on" address=(\S+)')[1]

        def sites():
            time.sleep(0.2)
            query = urllib.parse.quote(f'memattach_site_bytes{{site=~"x.*"}} == {100 * BLOCK}')
            response = fetch(address, f"/api/v1/query?query={query}")
            return response.status == 200 and json.loads(response.body)["data"]["result"]

        (found,) = wait_until(sites, "Prometheus has the site")
        self.assertRegex(found["metric"]["site"], rf"^{re.escape(shown)}é{{40,60}}\.\.\.$")
        self.assertEqual(output_of("promtool", "check", "metrics", input=self.get("/metrics").body.decode()), "")
        self.assertIn(shown, "".join(self.profile(HEAP).names.values()))
        self.assertNotIn(b"pwned", self.get("/").body)
        self.await_metrics({"recorded_processes": 1, "attached_processes_total": 1, "refused_processes_total": 0,
                            "dropped_events_total": 0, "folder_limit_bytes": 5 << 20})
        before = sum(path.stat().st_size for path in self.traces.glob("*.zst"))
        wait_until(lambda: before <= self.metrics()["folder_bytes"] < 1 << 20, "the folder's size is told")

        def has_scanned_the_blocks():
            time.sleep(0.1)
            seen = self.metrics()
            return seen["resident_part_bytes live_blocks"] == 100 * BLOCK and seen

        seen = wait_until(has_scanned_the_blocks, "the RSS is scanned")
        parts = [value for key, value in seen.items() if key.startswith("resident_part_bytes")]
        # The RSS is read at another moment than its parts, and the kernel counts it loosely.
        self.assertAlmostEqual(sum(parts) / seen["resident_bytes"], 1, delta=0.25, msg=seen)
        self.assertGreater(seen["resident_part_bytes files"], 0)
        target.finish()
        self.await_metrics({"resident_bytes": 0, "resident_part_bytes files": 0, "restarts_total exit": 1})

    def test_growth_is_above_the_high_and_goes_on_after_a_restart(self):
        self.watch()
        main = self.start_process("hold 10")
        worker = self.start_process("hold 90")
        self.await_blocks(100, 100)
        worker.finish()
        self.await_blocks(10, 100)
        worker = self.start_process("hold 70", "release", "hold 80")
        self.await_blocks(90, 100, **{"restarts_total exit": 0})
        order(worker, "hold 15")
        self.await_blocks(105, 105)
        os.kill(main.pid, signal.SIGKILL)
        self.await_blocks(95, 105)
        worker.finish()
        self.start_process("hold 7")
        self.await_blocks(7, 112, **{"restarts_total exit": 0, "restarts_total signal": 1, "allocations_total": 272})

    def test_growth_goes_on_through_oom_kills(self):
        harness.need_root()
        counters = self.folder / "vmstat"
        counters.write_text("pgfault 1\noom_kill 0\n")
        self.watch(wrapper=["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /proc/vmstat && exec "$@"', counters])
        self.start_process()
        for kills in (1, 2):
            worker = self.start_process("hold 50")
            counters.write_text(f"pgfault 1\noom_kill {kills}\n")
            os.kill(worker.pid, signal.SIGKILL)
            self.await_blocks(0, 50 * kills, **{"restarts_total oom_kill": kills, "restarts_total signal": 0})

    def test_a_new_server_counts_only_the_running_processes_and_new_growth(self):
        self.watch()
        main = self.start_process("hold 3")
        self.start_process("hold 100").finish()
        self.await_metrics({"allocations_total": 103, f"site_bytes {HOLD}": 3 * BLOCK, "recorded_processes": 1})
        for victim in (0, 1):
            server = self.server_and_opener()
            os.kill(server[victim], signal.SIGKILL)
            wait_until(lambda: all(map(harness.has_ended, server)), "both have ended")
            self.await_blocks(3 + victim, 0, recorded_processes=1)
            order(main, "hold 1")
            self.await_blocks(4 + victim, 1)


class Profiles(Served):
    def test_they_are_as_gos_and_their_counters_outlast_a_worker(self):
        self.watch()
        self.assertEqual(self.profile(HEAP).samples, [])
        main = self.start_process("hold 3", "churn 10")
        worker = self.start_process("hold 5")
        self.await_blocks(8, 8, allocations_total=18)
        before = self.profile(f"{HEAP}?gc=1&debug=0")
        self.assertEqual([before.total(kind, "hold") for kind in pprof.TYPES], [8, 8 * BLOCK, 8, 8 * BLOCK])
        self.assertEqual(len(before.samples), 2)
        self.assertRegex(before.head, r"PeriodType: space bytes\nPeriod: 1\nTime: 2.*\n$")
        worker.finish()
        self.await_blocks(3, 8)
        after = self.profile(ALLOCS)
        self.assertEqual((before.default, after.default), ("inuse_space", "alloc_space"))
        self.assertEqual([after.total(kind) for kind in pprof.TYPES], [18, 18 * BLOCK, 3, 3 * BLOCK])
        self.assertEqual(dict(after.samples).keys(), dict(before.samples).keys())
        self.assertRegex(pprof.run("-top", "-lines", f"http://{self.address}{HEAP}"), r"100% +hold \S+served.c:13")
        response = self.get(HEAP)
        self.assertEqual((response.headers["Content-Type"], response.headers["Content-Disposition"], response.body[:2]),
                         ("application/octet-stream", 'attachment; filename="heap"', b"\x1f\x8b"))

        def difference():
            """Goes on working until a request's second has some of that work."""
            with ThreadPoolExecutor(1) as pool:
                answer = pool.submit(self.profile, f"{ALLOCS}?seconds=1")
                while not answer.done():
                    order(main, "hold 1")
                    time.sleep(0.05)
            return answer.result().samples and answer.result()

        change = wait_until(difference, "a difference is seen")
        self.assertRegex(change.head, r"Duration: \d")
        self.assertEqual((change.total("alloc_space", "churn"), change.total("alloc_space")),
                         (0, change.total("inuse_space", "hold")))

    def test_coarsening_changes_no_counter(self):
        self.watch("--keep=1M")
        target = self.start_process("hold 5")
        (trace,) = self.traces.glob("watch-*.zst")
        counts = [0]

        def is_replaced(first):
            order(target, "wander 10000")
            counts.append(self.metrics()["allocations_total"])
            time.sleep(0.1)
            return not os.path.samestat(os.fstat(first.fileno()), trace.stat())

        for _ in range(2):
            with trace.open() as first:
                wait_until(lambda: is_replaced(first), "the trace is coarsened")
        self.assertEqual(counts, sorted(counts))
        order(target, "hold 1")
        self.await_blocks(6, 6, allocations_total=6 + 10000 * (len(counts) - 1), recorded_processes=1)

    def test_counters_stay_true_past_the_cap_and_when_old_stacks_are_dropped(self):
        self.watch()
        main = self.start_process("hold 1")
        worker = self.start_process("paths 40000")
        self.await_metrics({"allocations_total": 40001})
        profile = self.profile(HEAP)
        self.assertEqual((len(profile.samples), profile.total("inuse_space", "hold")), (10001, BLOCK))
        self.assertEqual([profile.total(kind) for kind in pprof.TYPES], [40001, 40000 * 16 + BLOCK] * 2)
        worker.finish()
        self.await_metrics({"site_bytes [other sites]": 0, "site_bytes turn_left (served.c:27)": 0})
        order(main, "hold 1")
        self.await_blocks(2, 2)
        profile = self.profile(HEAP)
        self.assertEqual((len(profile.samples), profile.total("alloc_objects", "hold")), (8194, 2))
        self.assertEqual([profile.total(kind) for kind in pprof.TYPES], [40002, 40000 * 16 + 2 * BLOCK, 2, 2 * BLOCK])


class Safety(Served):
    def test_it_is_read_only_and_serves_no_file(self):
        self.watch()
        self.assertEqual((self.get("/").status, self.get("/").body), (503, b"no process has been recorded yet\n"))
        self.start_process("hold 1")
        page = wait_until(lambda: time.sleep(0.1) or (response := self.get("/")).status == 200 and response, "there is a page")
        self.assertEqual((page.headers["Content-Type"], page.body[:15].lower()), ("text/html; charset=utf-8", b"<!doctype html>"))
        head = self.get("/metrics", "HEAD")
        self.assertEqual((head.status, head.headers["Content-Type"], head.body),
                         (200, "text/plain; version=0.0.4; charset=utf-8", b""))
        for method in ("POST", "PUT", "DELETE"):
            self.assertEqual(self.get("/metrics", method).status, 405)
        trace = next(self.traces.glob("*.zst"))
        for path in (f"/{trace.name}", f"/../traces/{trace.name}", str(trace), "/debug/pprof/profile", "/metrics/"):
            self.assertEqual(self.get(path).status, 404, path)
        for query in ("seconds=0", "seconds=-1", "seconds=1.5", "seconds=3601", "seconds=x", "debug=1"):
            self.assertEqual(self.get(f"{HEAP}?{query}").status, 400, query)

    def test_it_has_no_privileges_and_yet_reads_a_private_folder(self):
        harness.need_root()
        self.traces.mkdir(0o700)
        self.watch()
        self.start_process("hold 2")
        self.await_blocks(2, 2)
        self.assertEqual(self.get("/").status, 200)
        server, opener = self.server_and_opener()
        status = Path(f"/proc/{server}/status").read_text()
        self.assertRegex(status, r"\nUid:(\t65534){4}\nGid:(\t65534){4}\n.*\nGroups:\s*\n")
        self.assertEqual([int(status_field(server, name), 16) for name in ("CapPrm", "CapInh", "CapAmb", "NoNewPrivs")],
                         [0, 0, 0, 1])
        self.assertEqual(int(status_field(opener, "CapPrm"), 16) & ~0b110, 0)
        self.assertGreaterEqual(os.getpriority(os.PRIO_PROCESS, server), 5)
        self.memattach.child.kill()
        wait_until(lambda: harness.has_ended(server) and harness.has_ended(opener), "both have ended with the watch")

    def test_root_that_cannot_become_nobody_is_refused(self):
        harness.need_root()
        done = harness.run("setpriv", "--bounding-set=-setuid", "memattach", "watch", "--name", self.binary.name,
                           "-o", self.traces, "--listen=0")
        self.assertEqual(done.returncode, harness.REFUSED)
        self.assertIn("cannot run the server as the user nobody; give memattach CAP_SETUID", done.stderr)

    def test_slow_many_and_bad_clients_hold_nobody_up(self):
        self.watch()
        target = self.start_process()
        waiting = [self.connect() for _ in range(17)]
        for connection in waiting:
            connection.sendall(f"GET {HEAP}?seconds=3600 HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        (refused,) = select.select(waiting, [], [], WAIT_TIMEOUT_S)[0]
        self.assertIn(b" 503 ", refused.recv(100))
        slow = [self.connect() for _ in range(200)]
        for connection, text in zip(slow[::-1], (b"GET /metr", b"\0\xff\r\n\r\n", b"GET /" + b"a" * 100000,
                                                 b"GET / HTTP/1.1\r\nHost: x\r\nContent-Length: 999999999\r\n\r\nabc")):
            with contextlib.suppress(ConnectionError):
                connection.sendall(text)
        order(target, "hold 4")
        self.await_blocks(4, 4)
        self.assertEqual(slow[0].recv(1), b"")
        for connection in waiting:
            connection.close()
        wait_until(lambda: self.get(f"{HEAP}?seconds=1").status == 200, "those that have left make room")
        self.assertNotIn("HTTP requests has stopped", self.memattach.output)

    def test_addresses(self):
        self.watch()
        self.assertRegex(self.address, r"^127\.0\.0\.1:\d+$")
        self.assert_refused(["memattach", "watch", "--name", self.binary.name, "-o", "second", "--listen", self.address],
                            "cannot listen on port .* Address already in use")
        self.memattach.detach()
        try:
            socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        except OSError:
            return
        self.watch(listen="[::1]:0")
        self.assertRegex(self.address, r"^\[::1\]:\d+$")

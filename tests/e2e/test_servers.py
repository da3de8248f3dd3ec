"""Real servers, on a unix socket or on loopback."""
import re
import signal

import harness
import nginx
from harness import children_of, output_of, report, wait_until


class Servers(harness.Test):
    def start_redis(self):
        harness.need("redis-server", "redis-cli")
        address = self.folder / "redis.sock"
        server = self.spawn("redis-server", "--port", "0", "--unixsocket", address, "--save", "")
        server.expect("(?i)ready to accept connections")
        return server, address

    def fill_redis(self, address):
        commands = "".join(f"SET key:{number} {'v' * 1000}\r\n" for number in range(50000))
        self.assertIn("errors: 0, replies: 50000", output_of("redis-cli", "-s", address, "--pipe", input=commands))

    def test_redis_leaks_what_it_says_it_uses(self):
        server, address = self.start_redis()

        def used_memory():
            return int(re.search(r"used_memory:(\d+)", output_of("redis-cli", "-s", address, "info", "memory"))[1])

        before = used_memory()
        memattach = self.attach(server.pid)
        self.fill_redis(address)
        growth = used_memory() - before
        memattach.detach()
        self.assertAlmostEqual(report(self.trace)["totals"]["leaked_bytes"] / growth, 1, delta=0.1)
        self.assertEqual(output_of("redis-cli", "-s", address, "dbsize").strip(), "50000")

    def test_redis_faults_what_its_rss_grows_by(self):
        server, address = self.start_redis()
        memattach = self.attach(server.pid, "--track=faults")
        before = int(harness.status_field(server.pid, "RssAnon"))
        self.fill_redis(address)
        growth = (int(harness.status_field(server.pid, "RssAnon")) - before) * 1024
        memattach.detach()
        summary = report(self.trace)
        (anonymous,) = (group["leaked_bytes"] for group in summary["groups"] if group["name"] == "[anonymous]")
        self.assertAlmostEqual((anonymous + summary["lost_faults"] * 4096) / growth, 1, delta=0.05)

    def test_nginx_serves_every_request_through_twenty_attaches(self):
        harness.need("wrk")
        address = f"127.0.0.1:{nginx.free_port()}"
        server, workers = nginx.start(self, f"listen {address}; return 200 {'x' * 3000};", workers=2)
        load = self.spawn("wrk", "-t1", "-c16", "-d300s", "--timeout=30s", f"http://{address}/")

        def allocations():
            return sum(report(self.folder / f"trace.{pid}.zst")["totals"]["allocations"] for pid in workers)

        for _ in range(20):
            memattach = self.attach(server.pid, "-f", *workers)
            wait_until(allocations, "requests have been served")
            memattach.detach()
        load.child.send_signal(signal.SIGINT)
        self.assertEqual(load.status(), 0)
        self.assertRegex(load.output, r"[1-9]\d+ requests in")
        self.assertNotRegex(load.output, "Socket errors|Non-2xx")
        self.assertEqual(children_of(server.pid), workers)

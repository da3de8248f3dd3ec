"""Units, cgroups and real OOM kills, in one boot of a virtual machine. A leaking service is watched all the while."""
import json
import re
import shutil
import tempfile
import unittest
from pathlib import Path

import harness
from guest import X86_64, Guest, wait_for
from harness import TESTS, TOP, cost_under, folded, output_of, program, report

SOURCE = "programs/shop_service.c"
LEAKING_LINE = next(number for number, line in enumerate((TESTS / SOURCE).read_text().splitlines(), 1) if "leaking line" in line)
HARDENED = "User=nobody PrivateTmp=yes ProtectSystem=strict NoNewPrivileges=yes SystemCallFilter=@system-service".split()
CONTAIN = "unshare --cgroup --mount /bin/sh /etc/contain"
PORTS = {"shop": 9464, "twin": 9465}


def service(name, arguments, *settings, wrapper=""):
    return {f"{name}.service": ["[Service]", f"ExecStart={wrapper} /usr/local/bin/shop {arguments}",
                                f"StandardOutput=append:/shared/{name}.out", *settings]}


def watch_of(name, options):
    return {f"memattach-watch@{name}.service.d/test.conf": [
        "[Service]", f'Environment="OPTIONS={options}"', f"StandardOutput=append:/shared/{name}.log"]}


UNITS = {
    **service("shop", "leak /shared/shop.log", "MemoryMax=48M", "Restart=always", *HARDENED),
    **service("twin", "healthy /mnt/cached", "MemoryMax=48M", "Restart=always", *HARDENED),
    **watch_of("shop", f"--snapshot-at 50%% --listen {PORTS['shop']}"),
    **watch_of("twin", f"--snapshot-at 50%% --listen {PORTS['twin']}"),
    **service("late", "idle 9", "ExecReload=/busybox kill -HUP $MAINPID", *HARDENED),
    **watch_of("late", "--snapshot-at 8M"),
    **service("sliced", "idle 8", "Slice=limited.slice"),
    **service("plain", "idle 1"),
    **service("other", "idle 1"),
    "limited.slice": ["[Slice]", "MemoryMax=400M"],
    "inside.service": ["[Service]", "Slice=limited.slice", "KillMode=mixed", "StandardOutput=append:/shared/inside.log",
                       "ExecStart=memattach watch -o /tmp/inside --snapshot-at 2%% --cgroup /sys/fs/cgroup/limited.slice"
                       " --cgroup /system.slice/other.service --unit plain"],
    **service("doomed", "idle 1", "MemoryMax=24M"),
    **service("tight", "rewrite 24", "MemoryMax=64M"),
    **service("contained", "idle 8", "MemoryMax=14M", wrapper=CONTAIN),
    "prometheus.service": ["[Service]", "StandardOutput=append:/shared/prometheus.log",
                           "ExecStart=prometheus --config.file=/etc/prometheus.yml --storage.tsdb.path=/tmp/prometheus"
                           " --web.listen-address=127.0.0.1:9090"],
}
PROMETHEUS = {"global": {"scrape_interval": "3s", "evaluation_interval": "3s"}, "rule_files": ["/etc/rules.yml"],
              "scrape_configs": [{"job_name": name, "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}
                                 for name, port in PORTS.items()]}
guest = root = None


def make_root():
    folder = Path(tempfile.mkdtemp(dir=harness.SCRATCH))
    output_of("make", "-C", harness.BUILD, "install", "prefix=/usr/local", f"DESTDIR={folder}", umask=0o022, timeout=600)
    shutil.copy(program(SOURCE), folder / "usr/local/bin/shop")
    for name, lines in UNITS.items():
        path = folder / "etc/systemd/system" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join([*lines, ""]))
    rules = (TOP / "share/data/prometheus/memattach.rules.yml").read_text()
    (folder / "etc/rules.yml").write_text(rules.replace("1h", "20s").replace("3h", "60s"))
    (folder / "etc/prometheus.yml").write_text(json.dumps(PROMETHEUS))
    (folder / "etc/contain").write_text('umount /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup; exec "$@"\n')
    with open(folder / "cached", "wb") as file:
        file.truncate(56 << 20)
    folder.chmod(0o755)
    return folder


def setUpModule():
    global guest, root
    harness.need("systemctl", "prometheus")
    root = make_root()
    guest = Guest(X86_64, root)
    unittest.addModuleCleanup(guest.close)
    # The service reads this log.
    guest.output_of("umask 022; : >/shared/shop.log")
    guest.output_of("systemctl start memattach-watch@shop memattach-watch@twin shop twin prometheus")


def await_log(name, pattern, count=1):
    return wait_for(lambda: guest.read(f"{name}.log"), pattern, count)


def await_ready(unit, count=1):
    """Returns the pid of that start."""
    return int(re.findall(r"ready (\d+)\n", wait_for(lambda: guest.read(f"{unit}.out"), r"ready \d+\n", count))[count - 1])


def start(unit):
    guest.output_of(f"systemctl start {unit}")
    return await_ready(unit)


def snapshot_line(pid):
    return rf"^memattach: {pid} \(shop\): .* used in .* unreachable"


class GuestTest(harness.Test):
    def fetch(self, path):
        """A copy on the host of a file or a folder."""
        guest.output_of(f"cp -R {path} /shared/{self.folder.name}")
        return guest.shared / self.folder.name


class Limits(GuestTest):
    def test_an_oom_kill_is_named(self):
        pid = start("doomed")
        guest.output_of(f"memattach -p {pid} -o /tmp/doomed.zst >/shared/doomed.log 2>&1 &")
        await_log("doomed", "attached")
        guest.output_of(f"kill -USR1 {pid}")
        self.assertIn("OOM kill", await_log("doomed", "next: "))
        trace = self.fetch("/tmp/doomed.zst")
        self.assertIn("OOM kill", output_of("memreport", trace))
        self.assertGreater(cost_under(folded(trace), "open_session"), 10 << 20)

    def test_a_copy_does_not_get_the_service_killed(self):
        pid = start("tight")
        # Without the guard, this reader would keep the copy alive until the service had passed its limit.
        guest.output_of("""mkdir /tmp/slow; cd /tmp/slow; helpers=/usr/local/libexec/memattach
            cp /usr/local/bin/memattach .; ln -s $helpers/libmemattach-preload.so .
            printf '#!/bin/sh\\nuntil grep -q done /shared/tight.out; do sleep 1; done; exec %s "$@"' $helpers/memattach-reader \\
                >memattach-reader; chmod +x memattach-reader""")
        status, output = guest.run(f"/tmp/slow/memattach snapshot -p {pid} -o /tmp/tight.zst")
        self.assertEqual(status, harness.REFUSED, output)
        self.assertIn("memory became too tight for a copy", output)
        self.assertIn("oom_kill 0\n", guest.output_of("cat /sys/fs/cgroup/system.slice/tight.service/memory.events"))
        guest.output_of("systemctl stop tight")

    def test_the_limit_is_found_from_another_container(self):
        pid = start("contained")
        status, output = guest.run(f"{CONTAIN} memattach snapshot -p {pid} -o /tmp/contained.zst")
        self.assertEqual(status, harness.REFUSED, output)
        self.assertRegex(output, "too tight for a copy.* its cgroup has")
        guest.output_of("systemctl stop contained")


class Processor(GuestTest):
    def test_registers_are_restored_without_xsave(self):
        self.assertNotIn("xsave", guest.output_of("cat /proc/cpuinfo"))
        shutil.copy(program("cases/heap/busy_registers.c", "gcc -O2 -g -DWITHOUT_AVX"), guest.shared)
        pid = int(guest.output_of("""cd /tmp; cp /shared/busy_registers .; mkfifo lines
            ./busy_registers <>lines >/shared/registers.log & echo $!"""))
        await_log("registers", "ready")
        guest.output_of(f"memattach -p {pid} -d 0.1 -o /tmp/registers.zst; printf '\\n\\n' 1<>/tmp/lines")
        self.assertEqual(await_log("registers", "done|FAIL"), "ready\ndone\n")


class Selectors(GuestTest):
    def test_a_hardened_unit_before_it_is_up_and_through_a_reload_and_restarts(self):
        guest.output_of("systemctl start memattach-watch@late")
        await_log("late", "waiting")
        await_log("late", snapshot_line(start("late")))
        guest.output_of("systemctl reload late")
        await_log("late", snapshot_line(r"\d+"), 2)
        guest.output_of("systemctl restart late")
        pid = await_ready("late", 2)
        await_log("late", snapshot_line(pid))
        guest.output_of(f"kill -USR2 {pid}")
        await_log("late", f"recording of {pid} .* ended")
        state = guest.output_of("systemctl stop memattach-watch@late; systemctl show -p Result memattach-watch@late")
        self.assertEqual(state, "Result=success\n")
        log = guest.read("late.log")
        self.assertEqual(log.count("taking a snapshot"), 3, log)
        found = report(self.fetch("/var/lib/memattach/late"))
        self.assertEqual([end["reason"] for end in found["restarts"] if not end["worker"]],
                         ["signal 15 (Terminated)", "exit with status 3"], log)
        self.assertFalse(found["snapshot"]["approximate"])

    def test_cgroups_with_the_watch_among_them_and_the_limit_of_an_ancestor(self):
        guest.output_of("systemctl start inside")
        await_log("inside", "waiting")
        guest.output_of("systemctl start sliced plain other")
        pids = [await_ready(unit) for unit in ("plain", "other", "sliced")]
        await_log("inside", snapshot_line(pids[-1]))
        guest.output_of("systemctl restart sliced")
        pids.append(await_ready("sliced", 2))
        await_log("inside", snapshot_line(pids[-1]))
        for pid in pids:
            await_log("inside", f"^memattach: attached to {pid} ")
        await_log("inside", "has no memory limit")
        guest.output_of("systemctl stop inside; systemctl is-active sliced plain other; systemctl stop sliced plain other")
        log = guest.read("inside.log")
        self.assertEqual(set(map(int, re.findall(r"attach(?:ed)? to (\d+)", log))), set(pids), log)
        self.assertEqual(set(map(int, re.findall(r"taking a snapshot of (\d+) .* of 400 MiB", log))), set(pids[2:]), log)
        self.assertEqual(log.count("has no memory limit"), 1, log)


class Template(GuestTest):
    def test_systemd_accepts_it_and_finds_it_confined(self):
        unit = root / "usr/local/lib/systemd/system/memattach-watch@.service"
        # On the host, it is only read.
        copy = self.folder / "memattach-watch@shop.service"
        copy.write_text(unit.read_text().replace("ExecStart=/usr/local/bin", f"ExecStart={harness.BUILD}"))
        done = harness.run("systemd-analyze", "verify", "--man=no", copy)
        self.assertEqual((done.returncode, [line for line in done.stderr.splitlines() if "memattach" in line]), (0, []))
        output_of("systemd-analyze", "security", "--offline=yes", "--threshold=75", copy)


class WatchedForLong(GuestTest):
    def test_the_folder_names_the_kills_the_line_and_its_holder(self):
        await_log("shop", "OOM kill", 3)
        folder = self.fetch("/var/lib/memattach/shop")
        text = output_of("memreport", folder)
        self.assertRegex(text, r"Restarts: \d+ OOM kills")
        found = report(folder)
        self.assertGreaterEqual(len(found["restarts"]), 3)
        self.assertEqual({restart["cause"] for restart in found["restarts"]}, {"oom_kill"})
        self.assertTrue(found["snapshot"]["approximate"])
        self.assertRegex(text, rf"at open_session .*shop_service.c:{LEAKING_LINE}\n")
        self.assertRegex(text, r"held by shop . sessions +\(approximate\)")

    def test_page_cache_causes_no_snapshot(self):
        await_ready("twin")
        await_log("twin", "^memattach: attached")
        await_log("shop", "OOM kill", 2)
        used = int(guest.output_of("cat /sys/fs/cgroup/system.slice/twin.service/memory.current"))
        self.assertGreater(used, 36 << 20)
        self.assertNotRegex(guest.read("twin.log"), "snapshot|OOM")

    def test_the_alert_fires_for_it_but_not_for_its_twin(self):
        def query(expression, pattern):
            script = f"/busybox wget -qO- --post-data 'query={expression}' http://127.0.0.1:9090/api/v1/query"
            answer = wait_for(lambda: guest.run(script)[1], pattern, pause_s=3)
            return [row["metric"] for row in json.loads(answer)["data"]["result"]]

        alerts = query('count_over_time(ALERTS{alertstate="firing"}[1h])', "firing")
        self.assertEqual({(alert["alertname"], alert["job"]) for alert in alerts}, {("MemattachSteadyGrowth", "shop")})
        self.assertIn("open_session", alerts[0]["site"])
        query('sum_over_time(up{job="twin"}[1h]) > 15', "twin")

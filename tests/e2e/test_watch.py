"""memattach watch: finding a service's processes, and keeping them recorded."""
import contextlib
import os
import re
import shutil
import signal
import time
import uuid
from pathlib import Path

import harness
import nginx
from harness import children_of, cost_under, folded, has_ended, helpers_of, output_of, program, report, wait_until


def unique_name():
    """No other process may have a name that a test watches."""
    return f"svc{uuid.uuid4().hex[:10]}"


class WatchTest(harness.Test):
    def setUp(self):
        super().setUp()
        self.name = unique_name()
        self.binary = self.copy(self.name)
        self.traces = self.folder / "traces"

    def copy(self, name, source="programs/obedient.c", recipe="gcc -O2 -g -pthread"):
        return Path(shutil.copy(program(source, recipe), self.folder / name))

    def watch(self, *options, wrapper=(), exact=True):
        watch = self.spawn(*wrapper, "memattach", "watch", "-o", self.traces, *["--exact"] * exact, *options)
        watch.expect("memattach: watching ")
        return watch

    def tell(self, service, line):
        """Returns the pid that the service names, if any."""
        start = service.searched
        service.send(f"{line}\n")
        service.expect("done\n")
        return next(map(int, re.findall(r"pid (\d+)", service.output[start:])), None)

    def await_attach(self, watch, *pids):
        for pid in pids:
            watch.searched = 0
            watch.expect(rf"memattach: attached to {pid} \(.*\n")

    def stop(self, watch, number=signal.SIGTERM):
        watch.child.send_signal(number)
        self.assertEqual(watch.status(), 0, watch.output)

    def attached(self, watch):
        return sorted(map(int, re.findall(r"^memattach: attached to (\d+)", watch.output, re.M)))

    def leaked(self, function="leak_in_service"):
        return cost_under(folded(self.traces), function)


class Selectors(WatchTest):
    def test_a_pid_brings_its_descendants_and_the_watch_ends_with_them(self):
        service, bystander = self.start(self.binary), self.start(self.binary)
        older = self.tell(service, "worker")
        watch = self.watch("-p", service.pid)
        self.await_attach(watch, older, service.pid)
        younger = [self.tell(service, line) for line in ("worker", "orphan", f"spawn {self.copy('other')}")]
        self.await_attach(watch, *younger)
        self.tell(service, "leak")
        service.kill_group()
        self.assertEqual(watch.status(), 0)
        self.assertIn("all the processes that -p selects have ended", watch.output)
        self.assertNotIn(bystander.pid, self.attached(watch))
        self.assertEqual((self.leaked(), self.leaked("leak_in_worker")), (1000, 2 * 777))

    def test_a_name_is_waited_for_and_followed_through_restarts(self):
        watch = self.watch("--name", self.name)
        watch.expect(f"waiting for a process of {self.name}\n")
        for end, words in (("exit 3\n", "exited with status 3"), (signal.SIGSEGV, "signal 11"), (signal.SIGKILL, "signal 9")):
            service = self.start("prlimit", "--core=0", self.binary)
            self.await_attach(watch, service.pid)
            self.tell(service, "leak")
            service.send(end) if isinstance(end, str) else service.child.send_signal(end)
            watch.expect(rf"recording of {service.pid} .* ended because .*{words}")
        self.stop(watch)
        self.assertEqual(cost_under(folded(self.traces, "allocated"), "leak_in_service"), 3000)
        self.assertEqual([(each["cause"], each.get("status"), each.get("signal")) for each in report(self.traces)["restarts"]],
                         [("exit", 3, None), ("signal", None, 11), ("signal", None, 9)])

    def test_names_match_as_in_pgrep_and_add_up(self):
        long_name = f"{unique_name()}-and-more"
        wanted = [self.start(self.copy(name)) for name in (f"{self.name}-a", f"{self.name}-b", long_name)]
        for name in (f"{self.name}-c", f"x{self.name}-a", f"{long_name}-yet"):
            self.start(self.copy(name))
        named = self.start(self.binary)
        watch = self.watch("--name", f"{self.name}-(a|b)", "--name", long_name, "-p", named.pid)
        pids = sorted(each.pid for each in (*wanted, named))
        self.await_attach(watch, *pids)
        self.stop(watch, signal.SIGINT)
        self.assertEqual(self.attached(watch), pids)

    def test_a_process_may_take_the_name_later_and_keeps_its_recording_through_an_exec(self):
        other = self.copy("other")
        execs, renames = self.start(other), self.start(other)
        watch = self.watch("--name", self.name)
        watch.expect("waiting for")
        execs.send(f"exec {self.binary}\n")
        self.tell(renames, f"name {self.name}")
        self.await_attach(watch, execs.pid, renames.pid)
        renames.send(f"exec {other}\n")
        renames.expect("ready\n")
        self.tell(renames, "leak")
        self.stop(watch)
        self.assertEqual(self.leaked(), 1000)

    def test_under_a_name_other_programs_that_the_service_starts_are_not_missed(self):
        service = self.start(self.binary)
        watch = self.watch("--name", self.name)
        self.await_attach(watch, service.pid)
        self.tell(service, f"spawn {self.copy('other')}")
        twin = self.tell(service, f"spawn {self.binary}")
        self.await_attach(watch, twin)
        self.stop(watch)
        self.assertEqual(self.attached(watch), sorted([service.pid, twin]))
        self.assertTrue(report(self.traces)["complete"])

    def test_no_memattach_is_attached_to(self):
        script = 'for each in a b; do memattach watch -p $$ -o $each 2>$each.log & done; wait'
        shell = self.spawn("sh", "-c", script)
        logs = [self.folder / name for name in ("a.log", "b.log")]

        def text():
            return "".join(log.read_text() for log in logs if log.exists())

        wait_until(lambda: all(words in text() for words in (
            "into a,", "into b,", f"attached to {shell.pid} ", "another memattach is recording it")), "one of them is refused")
        watches = children_of(shell.pid)
        for pid in watches:
            os.kill(pid, signal.SIGTERM)
        wait_until(lambda: all(map(has_ended, watches)), "both have ended")
        self.assertNotRegex(text(), r"attach\w* to \d+ \(mem")

    def test_a_script_may_start_the_service_and_then_become_the_watch(self):
        watch = self.watch("--name", self.name, wrapper=["sh", "-c", '"$0" stay & exec "$@"', self.binary])
        pid = int(watch.expect(rf"attached to (\d+) \({self.name}\)")[1])
        os.kill(pid, signal.SIGTERM)
        watch.expect(f"recording of {pid} ")
        self.stop(watch)

    def test_a_service_in_a_container_with_its_workers(self):
        harness.need_root()
        root = self.folder / "root"
        harness.copy_with_libraries(self.binary, root)
        (root / "program").rename(root / self.name)
        watch = self.watch("--name", self.name)
        for _ in range(2):
            service = self.start("unshare", "--mount", "--pid", "--net", "--fork", "env", "LD_LIBRARY_PATH=/lib64",
                                 "chroot", root, f"/{self.name}")
            [pid] = children_of(service.pid)
            self.await_attach(watch, pid)
            self.tell(service, "worker")
            self.await_attach(watch, *children_of(pid))
            service.send("exit 0\n")
            watch.expect(f"recording of {pid} ")
        self.stop(watch)
        self.assertEqual(cost_under(folded(self.traces, "allocated"), "leak_in_worker"), 2 * 777)

    def test_nginx_through_a_reload(self):
        server, workers = nginx.start(self, f"listen unix:{self.folder}/socket;", workers=2)
        watch = self.watch("-p", server.pid, exact=False)
        self.await_attach(watch, server.pid, *workers)
        server.child.send_signal(signal.SIGHUP)
        wait_until(lambda: all(map(has_ended, workers)), "the old workers have gone")
        self.await_attach(watch, *children_of(server.pid))
        self.stop(watch)
        self.assertEqual((len(self.attached(watch)), watch.output.count("exited with status 0")), (5, 2), watch.output)

    def test_children_that_a_filter_keeps_from_asking_are_attached_to(self):
        harness.need_root()
        service = self.start(program("programs/confine.c"), "no-socket", self.binary)
        watch = self.watch("-p", service.pid)
        self.await_attach(watch, service.pid)
        self.await_attach(watch, self.tell(service, "worker"))
        self.stop(watch)

    def test_it_samples_unless_told_otherwise_and_ends_after_its_duration(self):
        service = self.start(self.binary)
        watch = self.watch("-p", service.pid, exact=False)
        self.await_attach(watch, service.pid)
        self.stop(watch)
        self.assertEqual(report(self.traces)["sample_interval_bytes"], 512 << 10)
        self.assertEqual(self.watch("--name", unique_name(), "--duration", "50ms").status(), 0)


class Troubles(WatchTest):
    @contextlib.contextmanager
    def paused(self, watch):
        watch.child.send_signal(signal.SIGSTOP)
        wait_until(lambda: harness.status_field(watch.pid, "State") == "T", "the watch has stopped")
        yield
        watch.child.send_signal(signal.SIGCONT)

    def kill(self, service):
        service.child.kill()
        wait_until(lambda: has_ended(service.pid), "the service has ended")

    def test_refusals_are_logged_once_and_tried_again(self):
        unsafe = self.start(self.copy(f"{self.name}-a", "programs/unsafe_place.c"), "handler")
        static = self.start(self.copy(f"{self.name}-b", recipe="gcc -O2 -static"))
        watch = self.watch("--name", f"{self.name}.*")
        for pid, why in ((static.pid, "statically"), (unsafe.pid, "signal handler")):
            watch.searched = 0
            watch.expect(f"cannot attach to {pid} .*{why}")
        self.await_attach(watch, self.start(self.binary).pid)
        unsafe.work()
        self.await_attach(watch, unsafe.pid)
        static.send(f"exec {self.binary}\n")
        self.await_attach(watch, static.pid)
        self.stop(watch)
        self.assertEqual([watch.output.count(words) for words in ("statically", "signal handler")], [1, 1], watch.output)
        self.assertEqual(len(report(self.traces)["traces"]), 3)

    def test_a_service_without_the_pipe_wakes_its_reader(self):
        service = self.start("prlimit", "--nofile=1024:1024", self.binary)
        watch = self.watch("-p", service.pid)
        self.await_attach(watch, service.pid)
        reader = harness.reader_of(watch)
        self.tell(service, "churn 100000")
        self.assertFalse([path for path in Path(f"/proc/{service.pid}/fd").iterdir() if int(path.name) > 1000])

        def rests():
            """A reader that polls has slept a hundred times meanwhile."""
            before = int(harness.status_field(reader, "voluntary_ctxt_switches"))
            time.sleep(0.1)
            return int(harness.status_field(reader, "voluntary_ctxt_switches")) - before < 3

        wait_until(rests, "the reader rests")
        self.tell(service, "churn 100000")
        self.stop(watch)
        self.assertEqual(cost_under(folded(self.traces, "allocations"), "churn"), 200000)

    def test_a_killed_watch_is_carried_on_by_the_next(self):
        service = self.start(self.binary)
        first = self.watch("--name", self.name)
        self.await_attach(first, service.pid)
        worker = self.tell(service, "worker")
        self.await_attach(first, worker)
        self.tell(service, "leak")
        self.assert_refused(["memattach", "watch", "--name", self.name, "-o", self.traces],
                            rf"another memattach watch \(pid {first.pid}\) is already using {self.traces}")
        helpers = children_of(first.pid)
        first.child.kill()
        second = self.watch("--name", self.name)
        self.await_attach(second, service.pid, worker)
        self.tell(service, "leak")
        self.stop(second)
        wait_until(lambda: all(map(has_ended, helpers)), "the first one's helpers have ended")
        self.assertEqual(cost_under(folded(self.traces, "allocated"), "leak_in_service"), 2000)
        # The readers of a killed watch may overlap with the next one's, but those of a stopped one cannot.
        third = self.watch("--name", self.name)
        self.await_attach(third, service.pid)
        self.stop(third)
        summary = report(self.traces)
        self.assertEqual((summary["restarts"], bool(summary["gaps"]), summary["complete"]), ([], True, False))

    def test_helpers_that_die_are_replaced(self):
        service = self.start(self.binary)
        watch = self.watch("-p", service.pid, "--keep", "5M")
        self.await_attach(watch, service.pid)
        [store] = helpers_of(watch, f"store\0{5 << 20}")
        os.kill(store, signal.SIGKILL)
        os.kill(harness.reader_of(watch), signal.SIGKILL)
        watch.expect("was cut short because the reader was killed")
        watch.expect(f"attached to {service.pid} ")
        wait_until(lambda: set(helpers_of(watch, f"store\0{5 << 20}")) - {store}, "there is a new store")
        self.tell(service, "leak")
        self.stop(watch)
        self.assertEqual(self.leaked(), 1000)

    def test_recording_goes_on_once_a_full_disk_has_room(self):
        harness.need_root()
        self.traces.mkdir()
        service = self.start(self.binary)
        mount = 'mount -t tmpfs -o size=4m none "$0" && head -c 4M /dev/zero >"$0/other" && exec "$@"'
        watch = self.watch("-p", service.pid, wrapper=["unshare", "--mount", "sh", "-c", mount, self.traces])
        watch.expect(r"pid\d+.zst: No space left on device")
        self.traces = Path(f"/proc/{watch.pid}/root{self.traces}")
        (self.traces / "other").unlink()
        watch.expect(f"attached to {service.pid} ")
        self.tell(service, "leak")
        wait_until(lambda: "leak_in_service" in harness.run("memreport", "--format=folded", self.traces).stdout, "it is recorded")
        self.stop(watch)
        self.assertEqual(len(re.findall(r"pid\d+.zst: No space left", watch.output)), 1, watch.output)

    def test_an_oom_kill_explains_one_end(self):
        harness.need_root()
        counters = self.folder / "vmstat"
        counters.write_text("pgfault 1\noom_kill 7\n")
        victim, other = self.start(self.binary), self.start(self.binary)
        mount = 'mount --bind "$0" /proc/vmstat && exec "$@"'
        watch = self.watch("--name", self.name, wrapper=["unshare", "--mount", "sh", "-c", mount, counters])
        self.await_attach(watch, victim.pid, other.pid)
        with self.paused(watch):
            counters.write_text("pgfault 1\noom_kill 8\n")
            self.kill(victim)
        self.assertIn("OOM killer", watch.expect(rf"recording of {victim.pid} .*\n")[0])
        # An end that comes together with the watch's own is not taken for a detach.
        with self.paused(watch):
            self.kill(other)
            watch.child.terminate()
        self.assertEqual(watch.status(), 0)
        self.assertRegex(watch.output, rf"recording of {other.pid} .*signal 9")
        self.assertIn("OOM", output_of("memreport", self.traces))

    def test_an_end_that_the_parent_has_reaped_is_told_on_older_kernels_too(self):
        harness.need_root()
        connectors = Path("/proc/net/connector")
        is_outside_containers = os.readlink("/proc/self/ns/pid") == "pid:[4026531836]"
        if not (connectors.exists() and "cn_proc" in connectors.read_text() and is_outside_containers):
            self.skipTest(f"{harness.NOT_APPLICABLE}needs the kernel's process connector")
        service = self.start(self.binary)
        watch = self.watch("-p", service.pid, wrapper=[program("programs/deny_call.c"), "pidfd_open"])
        self.await_attach(watch, service.pid)
        with self.paused(watch):
            service.send("exit 7\n")
            self.assertEqual(service.status(), 7)
        self.assertEqual(watch.status(), 0)
        self.assertIn("exited with status 7", watch.output)


class ShortLives(WatchTest):
    def test_a_scripts_commands_flood_neither_the_log_nor_the_folder(self):
        command = self.copy("command")
        script = f"echo ready; read line; i=0; while [ $((i += 1)) -le 300 ]; do {command} end; done; {self.binary}; :"
        shell = self.start("sh", "-c", script)
        watch = self.watch("-p", shell.pid)
        self.await_attach(watch, shell.pid)
        shell.send()
        shell.expect("ready\n")
        self.await_attach(watch, *children_of(shell.pid))
        self.stop(watch)
        self.assertIn("end soon after they start", watch.output)
        self.assertLess(len(self.attached(watch)), 100)
        self.assertLess(max(int(path.name.split("-")[1]) for path in self.traces.glob("watch-*.zst")), 100)

    def test_brief_workers_are_all_recorded_and_leave_nothing_open(self):
        service = self.start(self.binary)
        watch = self.watch("-p", service.pid)
        self.await_attach(watch, service.pid)

        def descriptors():
            return len(os.listdir(f"/proc/{watch.pid}/fd"))

        before = descriptors()
        self.tell(service, "brief 60")
        wait_until(lambda: len(helpers_of(watch, "record")) == 1 and descriptors() <= before, "their recordings are closed")
        self.stop(watch)
        self.assertEqual(cost_under(folded(self.traces, "allocated"), "leak_in_worker"), 60 * 777)


class CommandLine(WatchTest):
    def test_mistakes_are_refused_before_a_folder_is_made(self):
        name = ["--name", self.name, "-o", self.traces]
        for words, message in (
                (["-o", self.traces], "say what to watch"), (["--name", self.name], "needs a folder"),
                ([self.name], "what is 'svc"), (["-p", 2**22 + 1, "-o", self.traces], "no such process"),
                ([*name, "--name", "("], "regular expression"), ([*name, "--name", ""], "empty value"),
                ([*name, "--unit", "a/b"], "--cgroup takes a path"), ([*name, "--cgroup", self.folder], "is not a cgroup"),
                ([*name, "--keep", "1K"], "at least 1"), ([*name, "--listen", "65536"], r"\[HOST:\]PORT"),
                ([*name, "--listen", "::1"], r"\[HOST:\]PORT"), ([*name, "--snapshot-at", "100%"], "below 100"),
                ([*name, "--exact", "--sample"], "use one of them"), ([*name, "--find-leaks"], "add --exact"),
                ([*name, "--live"], "no live view"), ([*name, "-o", self.binary], "cannot write traces into")):
            with self.subTest(words):
                self.assert_refused(["memattach", "watch", *words], message)
                self.assertFalse(self.traces.exists())
        self.assert_refused(["memattach", "-p", os.getpid(), "--keep", "1G"], "no option --keep")

    def test_completion(self):
        self.start(self.binary)
        for words, wanted in (("wa", "watch"), ("watch --ke", "--keep"), (f"watch --name {self.name[:-1]}", self.name)):
            script = (f"source {harness.TOP}/share/data/completion/memattach; COMP_WORDS=(memattach {words}); "
                      f'COMP_CWORD={len(words.split())}; _memattach memattach; echo "${{COMPREPLY[@]}}"')
            self.assertEqual(output_of("bash", "-c", script).split(), [wanted])

"""memattach run: the program must not notice, and memattach ends as it does."""
import os
import re
import select
import shutil
import signal
import socket
import sys

import harness
from harness import children_of, cost_under, folded, output_of, program, reader_of, report, run, status_field, wait_until


class Run(harness.Test):
    def under_run(self, *argv, **options):
        return run("memattach", "run", "-o", self.trace, *argv, cwd=self.folder, **options)

    def test_exit_status_input_and_output_are_the_programs(self):
        done = self.under_run("sh", "-c", "cat; exit 7", input="through\n")
        self.assertEqual((done.returncode, done.stdout), (7, "through\n"))
        self.assertRegex(done.stderr, r"(?s)^memattach: attached .*status 7.*allocations in .*memreport \S+trace.zst\n$")
        self.assertIn("status 7", report(self.trace)["end_reason"])

    def test_a_crash_loses_nothing_and_is_passed_on(self):
        target = self.record(program("cases/heap/plain_leak.c"))
        target.work()
        leaker = next(pid for pid in children_of(target.pid) if status_field(pid, "Name") == "plain_leak")
        os.kill(leaker, signal.SIGSEGV)
        self.assertEqual(target.status(), -signal.SIGSEGV)
        self.assert_leaked("leak_plain", 123456)
        output_of("zstd", "-t", self.trace)

    def test_signals_sent_to_memattach_reach_the_program(self):
        target = self.record("sh", "-c", "trap 'echo got it' USR1; trap 'exit 9' TERM; echo ready; while :; do read x; done")
        target.child.send_signal(signal.SIGUSR1)
        target.expect("got it")
        target.child.send_signal(signal.SIGTERM)
        self.assertEqual(target.status(), 9)

    def test_the_terminal_and_its_ctrl_c_are_the_programs(self):
        script = "trap 'echo caught' INT; [ -t 0 ] && [ -t 1 ] && echo ready; until read x; do :; done; echo read $x"
        target = self.record("sh", "-c", script, terminal=True)
        target.send("\x03")
        target.expect("caught")
        target.send("more\n")
        self.assertEqual(target.status(), 0)
        self.assertIn("read more", target.output)
        self.assertEqual(target.output.count("caught"), 1)
        self.assertTrue(report(self.trace)["complete"])

    def test_environment_signal_state_and_limits_are_untouched(self):
        def unusual_state():
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])

        for extra in ({}, {"LD_PRELOAD": "libm.so.6"}):
            for argv in (["env"], ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"], ["cat", "/proc/self/limits"]):
                options = {"env": harness.small_environment(**extra), "preexec_fn": unusual_state}
                self.assertEqual(self.under_run(*argv, **options).stdout, output_of(*argv, **options))

    def test_the_programs_own_preload_is_loaded(self):
        maps = self.under_run("cat", "/proc/self/maps", env={**os.environ, "LD_PRELOAD": "libm.so.6"}).stdout
        self.assertIn("libm.so.6", maps)

    def test_a_descriptor_that_the_program_closes_is_closed(self):
        reading, writing = os.pipe()
        target = self.record("bash", "-c", f"exec {writing}>&-; echo ready; read", pass_fds=[writing])
        os.close(writing)
        self.assertTrue(select.select([reading], [], [], harness.WAIT_TIMEOUT_S)[0])
        self.assertEqual(os.read(reading, 1), b"")
        os.close(reading)
        target.finish()

    def test_a_stranger_on_the_socket_is_not_served_and_holds_nothing_up(self):
        target = self.record("sh", "-c", f"echo ready; read x; exec {program('cases/heap/plain_leak.c')}", options=["-f"])
        pid = re.search(r"attached to (\d+)", target.output)[1]
        own = "|".join(re.findall(r"socket:\[(\d+)", output_of("ls", "-l", f"/proc/{target.pid}/fd")))
        with open("/proc/net/unix") as sockets:
            name = re.search(rf" (?:{own}) @(memattach-\w+)", sockets.read())[1]
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as silent:
            silent.connect("\0" + name)
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as talking:
                talking.connect("\0" + name)
                talking.send(bytes(8192))
                self.assertEqual(talking.recv(1), b"")
            target.send()
            target.expect("ready\n")
            target.work()
            target.finish()
        self.assertEqual([path.name for path in self.folder.iterdir()], [f"trace.{pid}.zst"])
        self.assert_leaked("leak_plain", 123456, self.folder / f"trace.{pid}.zst")

    def test_our_one_descriptor_is_a_high_named_pipe(self):
        listing = self.under_run("ls", "-l", "/proc/self/fd/").stdout
        self.assertRegex(listing, r" \d{3,} -> /tmp/memattach-\w+\.pipe \(deleted\)")
        self.assertEqual(listing.count("->"), output_of("ls", "-l", "/proc/self/fd/").count("->") + 1)

    def test_events_travel_through_the_pipe(self):
        # A round is more than the rings hold and less than the pipe does. A reader that ran might collect it first.
        target = self.record(program("programs/churn.c"), 6000)
        churn = next(pid for pid in children_of(target.pid) if status_field(pid, "Name") == "churn")
        reader = reader_of(target)
        for rounds in range(1, 5):
            os.kill(reader, signal.SIGSTOP)
            wait_until(lambda: status_field(reader, "State") == "T", "the reader has stopped")
            target.work()
            os.kill(reader, signal.SIGCONT)
            wait_until(lambda: cost_under(folded(self.trace, "allocations"), "allocate_below") == 12000 * rounds,
                       "the trace has the whole round")
        with open(f"/proc/{churn}/io") as counters:
            written = int(counters.read().split("wchar:")[1].split()[0])
        self.assertGreater(written, 1 << 20)

    def test_constructors_of_libraries_are_recorded(self):
        library = program("programs/constructor.c", "gcc -O2 -g -shared -fPIC")
        target = self.record(program("cases/heap/plain_leak.c", f"gcc -O2 -Wl,--no-as-needed {library} -l:libpthread.so.0"))
        target.work()
        target.finish()
        self.assert_leaked("leak_in_constructor", 4321)

    def test_duration_ends_the_recording_but_not_the_program(self):
        target = self.record(program("programs/churn.c"), options=["-d", "100ms"])
        wait_until(lambda: report(self.trace)["complete"], "the trace is complete")
        target.work()
        target.send("q")
        self.assertEqual(target.status(), 0)
        self.assertIn("duration", report(self.trace)["end_reason"])
        self.assert_leaked("leak_after_churn", 0)

    def test_exec_goes_on_in_the_same_trace(self):
        wrapper = self.folder / "wrapper.sh"
        wrapper.write_text(f'#!/bin/sh\ncd /\nenv\nexec env -i "{program("cases/heap/plain_leak.c")}"\n')
        wrapper.chmod(0o755)
        target = self.record("env", "X=1", "./wrapper.sh", env=harness.small_environment())
        target.work()
        target.finish()
        self.assertIn("X=1", target.output)
        self.assertNotRegex(target.output, "LD_PRELOAD|MEMATTACH")
        summary = report(self.trace)
        self.assertEqual(summary["totals"]["leaked_bytes"], 123456)
        self.assertGreater(summary["totals"]["allocations"], 1)
        self.assertTrue(summary["command"].endswith("plain_leak"))

    def test_every_kind_of_exec_is_followed_and_a_failed_one_is_harmless(self):
        for kind in ("execvp", "fexecve", "thread", "syscall", "proc", *["execveat"] * (harness.GLIBC >= 34)):
            target = self.record(program("programs/exec.c"), kind, program("cases/heap/plain_leak.c"))
            target.send()
            target.expect("ready\n")
            target.work()
            target.finish()
            self.assert_leaked("leak_plain", 123456)
            self.assertEqual(cost_under(folded(self.trace, "allocated"), "after_failed_exec"), 555)

    def test_exec_of_a_program_that_cannot_take_the_library(self):
        for recipe in ("gcc -static", "musl-gcc"):
            target = self.record("env", program("cases/heap/plain_leak.c", recipe))
            target.expect("ended because .*exec")
            target.work()
            target.finish()
            self.assertRegex(target.output, "cannot follow .*(statically|musl)")
            self.assertFalse(report(self.trace)["complete"])

    def test_the_default_name_mode_and_an_older_trace(self):
        pid = output_of("memattach", "run", "sh", "-c", "echo $$", cwd=self.folder).strip()
        self.assertEqual((self.folder / f"memattach.sh.{pid}.zst").stat().st_mode & 0o777, 0o600)
        self.trace.write_text("older")
        self.assertEqual(self.under_run("./absent").returncode, 127)
        self.assertEqual(self.trace.read_text(), "older")
        self.assertEqual(self.under_run("true").returncode, 0)
        self.assertEqual((self.folder / "trace.zst.old").read_text(), "older")

    def test_a_moved_installation_works(self):
        folder = harness.installed_copy(harness.BUILD)
        target = self.start(folder / "memattach", "run", "-o", self.trace, "env", program("cases/heap/plain_leak.c"))
        target.work()
        target.finish()
        self.assertIn("leak_plain", output_of(folder / "memreport", self.trace))

    def test_programs_that_cannot_be_started(self):
        (self.folder / "text").write_text("")
        (self.folder / "script").write_text("#!/no/such/shell\n")
        (self.folder / "script").chmod(0o755)
        self.assert_refused(["memattach", "run", "no-such-program"], "no-such-program: No such file.*PATH", 127)
        self.assert_refused(["memattach", "run", "./script"], "interpreter", 127)
        self.assert_refused(["memattach", "run", "./text"], "Permission denied.*chmod", 126)
        self.assertEqual(sorted(path.name for path in self.folder.iterdir()), ["script", "text"])

    def test_an_output_that_cannot_be_written_stops_the_start(self):
        for output, cause in (("absent/t.zst", "No such file"), (".", "Is a directory"), ("/dev/full", "No space")):
            self.assert_refused(["memattach", "run", "-o", output, "echo", "ran"], f"cannot write the trace to .*{cause}.*-o")

    def test_a_setuid_program_is_refused(self):
        harness.need_root()
        copy = shutil.copy("/usr/bin/id", self.folder)
        os.chown(copy, harness.NAMELESS_UID, -1)
        os.chmod(copy, 0o4755)
        self.assert_refused(["memattach", "run", copy], "setuid.*-p")

    def test_an_exec_gains_privileges_by_its_callers_ids_not_by_ours(self):
        harness.need_root()
        memattach = harness.installed_copy(harness.BUILD) / "memattach"
        done = run(memattach, "run", "-o", self.trace, "setpriv", f"--euid={harness.NAMELESS_UID}", "/usr/bin/env",
                   env=harness.small_environment())
        self.assertRegex(done.stderr, r"cannot follow \d+ into /usr/bin/env: .*ignores LD_PRELOAD")
        self.assertIn("PATH=", done.stdout)
        self.assertNotIn("MEMATTACH", done.stdout)

    def test_an_exec_takes_as_many_arguments_as_without_us(self):
        # With so small a stack, the kernel allows 128 KiB.
        script = ("import os, resource\nresource.setrlimit(resource.RLIMIT_STACK, (1 << 19, 1 << 19))\n"
                  "for size in range(1 << 17, 0, -8):\n"
                  "    try: os.execve('/bin/sh', ['sh', '-c', 'echo ${#0}', 'x' * size], {})\n"
                  "    except OSError: pass")
        command = [sys.executable, "-c", script]
        self.assertEqual(output_of("memattach", "run", "-o", self.trace, *command), output_of(*command))

    def test_wrong_command_lines(self):
        for argv, message in (([], "give -p PID"), (["run"], "needs a program"), (["--bogus"], "no option --bogus"),
                              (["-p"], "-p needs a value"), (["-p", "nginx"], "not a process id"), (["-p", ""], "no process id"),
                              (["-p", "1", "-d", "soon"], "not a duration"), (["./server"], "memattach run PROGRAM")):
            self.assert_refused(["memattach", *argv], message)
        for argv, message in ((["--live=yes"], "no option --live=yes; see memattach --help"), (["-o", ""], "needs a file name"),
                              (["snapshot", "--pause=yes"], "no option --pause=yes; see memattach snapshot --help"),
                              (["snapshot", "-o", ""], "needs a file name"), (["snapshot", "-p", "0"], "not a process id"),
                              (["snapshot", "--force", "core"], "are for a running process")):
            self.assert_refused(["memattach", *argv], message)
        self.assertIn("Usage: memattach snapshot", output_of("memattach", "snapshot", "--help"))
        for command in ("memattach", "memreport"):
            self.assertIn(f"Usage: {command}", output_of(command, "--help"))
            self.assertRegex(output_of(command, "--version"), rf"^{command} \d+\.\d+")

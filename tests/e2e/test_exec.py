"""An exec under -p is followed: by preloading the library where that works, and else by attaching again."""
import os
import shutil
import signal
import sys

import harness
from harness import AS_NAMELESS_USER, NAMELESS_UID, children_of, cost_under, folded, output_of, program, report

NEXT = "programs/checks_start.c"


class Exec(harness.Test):
    def start_and_attach(self, kind, *argv, options=()):
        self.target = self.start(program("programs/exec.c"), kind, *argv)
        self.memattach = self.attach(self.target.pid, *options)

    def let_exec(self):
        self.target.send()
        self.target.expect("ready\n")

    def check_next_program(self, from_start):
        self.memattach.expect(r"followed \d+ into (checks_start|\d+)" + ("\n" if from_start else " by attaching again"))
        self.target.work()
        self.memattach.detach()
        self.target.finish()
        self.assertNotIn("ld.so", self.target.output)
        self.assert_leaked("leak_in_new_program", 123456)
        self.assertEqual(cost_under(folded(self.trace, "allocated"), "after_failed_exec"), 555)
        self.assertEqual(report(self.trace)["complete"], from_start)
        if from_start:
            self.assert_leaked("leak_before_main", 4321)
        else:
            for text in (self.memattach.output, output_of("memreport", self.trace)):
                self.assertRegex(text, r"incomplete: after 1 exec, the new program ran\s+unrecorded")

    def test_every_kind_is_followed_from_the_start(self):
        for kind in ("execvp", "fexecve", "thread", "syscall", "proc", *["execveat"] * (harness.GLIBC >= 34)):
            with self.subTest(kind):
                self.start_and_attach(kind, program(NEXT))
                self.let_exec()
                self.check_next_program(from_start=True)

    def test_scripts_with_and_without_an_interpreter_line(self):
        for name, text in (("first", "#!/bin/sh\nexec env ./second\n"), ("second", f"exec {program(NEXT)}\n")):
            (self.folder / name).write_text(text)
            (self.folder / name).chmod(0o755)
        self.start_and_attach("execvp", "./first")
        self.let_exec()
        self.check_next_program(from_start=True)
        self.assertNotIn("cannot", self.memattach.output)

    def test_a_detach_frees_the_new_program_for_another_attach(self):
        self.start_and_attach("execvp", program(NEXT))
        self.let_exec()
        self.assert_refused(["memattach", "-p", self.target.pid], "another memattach")
        self.memattach.detach()
        with open(f"/proc/{self.target.pid}/maps") as maps:
            self.assertNotIn("memfd:memattach", maps.read())
        self.attach_for_its_work(self.target)
        self.assert_leaked("leak_in_new_program", 123456)

    def test_an_exec_without_libc_is_noticed(self):
        self.start_and_attach("instruction", program(NEXT))
        self.let_exec()
        self.check_next_program(from_start=False)

    def test_a_setuid_program_keeps_its_privileges_and_is_attached_to(self):
        harness.need_root()
        copy = shutil.copy(program(NEXT), self.folder)
        os.chown(copy, NAMELESS_UID, -1)
        os.chmod(copy, 0o4755)
        self.start_and_attach("execvp", copy)
        self.let_exec()
        self.assertEqual(os.stat(f"/proc/{self.target.pid}").st_uid, NAMELESS_UID)
        self.check_next_program(from_start=False)

    def test_a_static_program_ends_the_trace_as_incomplete(self):
        self.start_and_attach("execvp", program(NEXT, "gcc -static"))
        self.let_exec()
        self.assertEqual(self.memattach.status(), 0)
        self.assertRegex(self.memattach.output, r"(?s)cannot follow .*checks_start: .*statically.*incomplete: after an exec")
        self.target.work()
        self.target.finish()
        self.assertEqual((report(self.trace)["complete"], "(exec)" in report(self.trace)["end_reason"]), (False, True))
        self.assert_leaked("after_failed_exec", 555)

    def test_a_program_that_ends_before_it_is_seen_is_missed_too(self):
        brief = program("programs/new_namespaces.c", "gcc -static")
        self.assertRegex(harness.run("memattach", "run", "-o", self.trace, "env", brief).stderr, "cannot follow .*statically")
        self.assertFalse(report(self.trace)["complete"])

    def test_a_stopped_memattach_catches_up(self):
        self.start_and_attach("execvp", program(NEXT))
        self.memattach.child.send_signal(signal.SIGSTOP)
        self.let_exec()
        self.memattach.child.send_signal(signal.SIGCONT)
        self.check_next_program(from_start=False)

    def test_a_killed_memattach_leaves_the_exec_alone(self):
        self.start_and_attach("execvp", program(NEXT))
        self.memattach.child.kill()
        self.memattach.child.wait()
        self.let_exec()
        with open(f"/proc/{self.target.pid}/maps") as maps:
            self.assertNotIn("memattach-preload", maps.read())
        self.target.work()
        self.target.finish()
        self.assertFalse(report(self.trace)["complete"])

    def test_a_filter_that_kills_for_asking_is_obeyed(self):
        harness.need_root()
        self.target = self.start(program("programs/confine.c"), "no-socket", program("programs/exec.c"), "execvp", program(NEXT))
        self.memattach = self.attach(self.target.pid)
        self.let_exec()
        self.check_next_program(from_start=False)

    def test_a_filter_that_cannot_be_read_is_not_risked(self):
        confine = program("programs/confine.c")
        self.target = self.start(confine, "container", confine, "no-socket", program("programs/exec.c"), "execvp", program(NEXT))
        self.memattach = self.spawn(confine, "container", "memattach", "--force", "-p", self.target.pid, "-o", self.trace)
        self.memattach.expect("attached")
        self.let_exec()
        self.check_next_program(from_start=False)

    def test_a_recording_that_the_program_started_ends_at_its_exec(self):
        script = (f"import ctypes, os\napi = ctypes.CDLL('{harness.BUILD}/libmemattach.so.0')\n"
                  "assert api.memattach_start(b'trace.zst') == 0\n"
                  f"os.execv('{program(NEXT)}', ['next'])")
        target = self.start(sys.executable, "-c", script)
        harness.wait_until(lambda: report(self.trace)["complete"], "the trace is complete")
        self.assertIn("(exec)", report(self.trace)["end_reason"])
        target.work()
        target.finish()

    def test_faults_alone_go_on_too(self):
        harness.need_root()
        self.start_and_attach("execvp", program(NEXT, "gcc -static"), options=["--track=faults"])
        self.let_exec()
        self.memattach.expect("followed .* by attaching again")
        self.target.work()
        self.target.finish()
        self.assertEqual(self.memattach.status(), 0)
        self.assertGreater(cost_under(folded(self.trace, "allocated"), "leak_in_new_program"), 0)

    def check_container(self, has_proc):
        """Its root is read-only, and holds nothing of memattach."""
        harness.need_root()
        harness.need_host_libraries("the container")
        root = self.folder / "root"
        for folder in ("lib64", "proc"):
            (root / folder).mkdir(parents=True)
        for source in ("/lib64/ld-linux-x86-64.so.2", output_of("gcc", "-print-file-name=libc.so.6").strip()):
            shutil.copy(source, root / "lib64")
        for source in ("programs/exec.c", NEXT):
            shutil.copy(program(source), root)
        mounts = f"mount --bind -o ro {root} {root}" + f" && mount -t proc none {root}/proc" * has_proc
        self.target = self.start("unshare", "--mount", "--pid", "--net", "--fork", "sh", "-c",
                                 f"{mounts} && LD_LIBRARY_PATH=/lib64 exec chroot --userspec={NAMELESS_UID}:{NAMELESS_UID} "
                                 f"{root} /exec thread ./checks_start")
        self.memattach = self.attach(children_of(self.target.pid)[0])
        self.let_exec()
        self.check_next_program(from_start=has_proc)

    def test_in_a_container(self):
        self.check_container(has_proc=True)

    def test_in_a_container_without_proc(self):
        self.check_container(has_proc=False)

    def test_through_new_namespaces_and_another_user(self):
        harness.need_root()
        self.start_and_attach("execvp", *AS_NAMELESS_USER, "unshare", "--map-root-user", "--net", "--mount", program(NEXT))
        self.let_exec()
        self.check_next_program(from_start=True)

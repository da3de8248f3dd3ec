"""--pool: its language, how functions are found, and the ready spec on a real nginx."""
import os
import re
import shutil
import socket
import urllib.request

import harness
import nginx
from harness import cost_under, folded, output_of, report

SPEC = "odd: alloc=take(size) free=never_called(ptr)"
FILE = """# Our pool: a bump allocator, café
odd:
    alloc=take(size)        # the only way in

    free=never_called(ptr)
"""


class Pools(harness.Test):
    def setUp(self):
        super().setUp()
        self.program = harness.program("programs/odd_pool.c")

    def record_with(self, *specs, program=None):
        options = [word for spec in specs for word in ("--pool", spec)]
        done = harness.run("memattach", "run", "-o", self.trace, *options, program or self.program, cwd=self.folder)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual(sum(folded(self.trace, "leaked", "--source=odd").values()), 12340)
        return done.stderr

    def assert_bad(self, spec, message):
        self.assert_refused(["memattach", "run", "--pool", spec, "echo", "started"], message)

    def test_the_end_shows_each_hooks_hits_and_the_heap_stays_apart(self):
        said = self.record_with("odd: alloc=take(size)", "odd: alloc=absent?(size) free=never_called(ptr)")
        self.assertRegex(said, r"pool odd: 1,234 calls of take\n.*0 calls of absent\n.*0 calls of never_called\n.*inlined")
        self.assertEqual(report(self.trace, "--source=heap")["totals"]["allocations"], 0)

    def test_sampling_estimates_bytes_and_shows_no_partial_counts(self):
        done = harness.run("memattach", "run", "-o", self.trace, "--sample=64", "--pool", SPEC, self.program)
        self.assertIn("counted only without --sample", done.stderr)
        # About 180 samples: the margin is over 5 standard deviations.
        self.assertAlmostEqual(report(self.trace, "--source=odd")["totals"]["leaked_bytes"] / 12340, 1, delta=0.4)

    def test_files_as_people_save_them(self):
        for content in (FILE.encode(), FILE.encode("latin-1"), FILE.encode("utf-16"), FILE.replace("\n", "\r").encode(),
                        FILE.replace("\n", "\r\n").encode("utf-8-sig"), FILE.replace("    ", "\t\u00a0").strip().encode(),
                        b"odd : ALLOC = take ( Size ) , \\\n free=never_called(ptr);"):
            (self.folder / "my.pool").write_bytes(content)
            self.assertIn("of never_called", self.record_with("@my.pool"), content)

    def test_a_bad_line_is_named(self):
        for old, new, message in (("(ptr)", "(pointer)", "line 5: 'pointer' is not a role"),
                                  ("(size)", "(size", r"line 3: ',' or '\)' is missing"),
                                  ("alloc=", "aloc=", "line 3: 'aloc' is none of"),
                                  ("alloc=take(size)", "", "line 2: odd has no alloc"),
                                  ("\n\n", "\n    !\n", "line 4: '!' stands where"),
                                  ("odd:", "", "line 3: a pool's name and a colon must come first")):
            (self.folder / "my.pool").write_bytes(FILE.replace(old, new).replace("\n", "\r\n").encode())
            self.assert_bad("@my.pool", f"my.pool, {message}")

    def test_bad_specs(self):
        many = " ".join(f"alloc=f{number}(size)" for number in range(128))
        for spec, message in (("", "takes apr, nginx"), ("ngnix", "not 'ngnix'"), ("@missing", "missing: No such file"),
                              ("@.", "Is a directory"), ("@/dev/zero", "too large"), ("@/dev/null", "no pool is described"),
                              (f"@{self.program}", "not text"), ("heap: alloc=f(size)", "built-in source"),
                              (f"{'n' * 32}: alloc=f(size)", "at most 31"), (f"a: alloc={'f' * 200}(size)", "longer than"),
                              ("a: alloc=f(pool)", "needs size"), ("a: alloc=f(size,size)", "twice"),
                              ("a: alloc=f(size=0)", "not a number of bytes"), ("a: alloc=f(_,_,_,_,_,_,size)", "first 6"),
                              ("a: alloc=f(size) free=g(pool)", "needs ptr"), ("a: alloc=f(size) reset=g(ptr)", "takes no ptr"),
                              ("a: alloc=f(size) free=f(ptr)", "f is named twice"), ("a: alloc=Pool::take(size)", "mangled"),
                              ("a: alloc=f(size) reset=g(pool)", "give pool to both"), (f"a: {many}", "more than 127"),
                              (" ".join(f"p{n}: alloc=f{n}(size)" for n in range(17)), "more than 16 pools")):
            self.assert_bad(spec, message)

    def test_a_function_that_will_not_do_is_named_before_anything_is_changed(self):
        target = self.start(self.program)
        for functions, message in (("alloc=tak(size) free=giv(ptr)", "no function tak, giv; "),
                                   ("free=too_short(ptr)", "too_short cannot be patched safely: it is shorter"),
                                   ("alloc=reshaped(size)", "only a copy of reshaped"),
                                   ("free=never_called(ptr) reset=same_code()", "never_called and same_code are the same"),
                                   ("alloc=malloc(size)", "malloc is recorded already")):
            self.assert_refused(["memattach", "-p", target.pid, "--pool", f"odd: alloc=take(size) {functions}"], message)
        self.assertNotIn("memattach-preload", output_of("cat", f"/proc/{target.pid}/maps"))
        target.work()
        target.finish()
        self.assertEqual(os.listdir(self.folder), [])

    def test_run_does_not_start_a_program_that_lacks_a_function_but_follows_such_a_child(self):
        self.assert_bad("odd: alloc=take(size)", "no function take; ")
        done = harness.run("memattach", "run", "-f", "--pool", "shell: alloc=xmalloc(size)", "bash", "-c",
                           f"{self.program}; true", cwd=self.folder)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertRegex(done.stderr, r"pool shell: [1-9][\d,]* calls of xmalloc")
        self.assertEqual(len(list(self.folder.glob("*.zst"))), 2)

    def test_a_stripped_program_needs_its_own_debug_file(self):
        stripped, debug = self.folder / "stripped", self.folder / "stripped.debug"
        output_of("objcopy", "--only-keep-debug", self.program, debug)
        output_of("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", self.program, stripped)
        self.record_with(SPEC, program=stripped)
        shutil.copy(harness.program("programs/odd_pool.c", "gcc -O1 -g"), debug)
        self.assert_refused(["memattach", "-p", self.start(stripped).pid, "--pool", SPEC], "no function take, never_called")

    def test_threads_in_a_pool_survive_repeated_attaches_with_changing_specs(self):
        target = self.start(harness.program("programs/busy_pool.c"))
        specs = ["busy: alloc=take(pool,size) destroy=rewind_pool(pool)",
                 "other: alloc=absent?(size) busy: alloc=take(pool,size)"]
        for number in range(10):
            memattach = self.attach(target.pid, "--pool", specs[number % 2])
            harness.wait_until(lambda: harness.run("memreport", "--source=busy", "--format=folded", "--cost=allocated",
                                                   self.trace).stdout, "blocks have been recorded")
            memattach.detach()
            calls = int(re.search(r"pool busy: ([\d,]+) calls? of take", memattach.output)[1].replace(",", ""))
            self.assertEqual(report(self.trace, "--source=busy")["totals"]["allocated_bytes"], 8 * calls)
        target.work()
        target.finish()

    def test_nginx_holds_a_pool_for_each_open_request_and_no_more(self):
        port = nginx.free_port()
        _, (worker,) = nginx.start(self, f"listen 127.0.0.1:{port}; return 200 hello;", http="client_header_buffer_size 1k;")
        memattach = self.attach(worker, "--pool", "nginx")
        for _ in range(7):
            client = self.enterContext(socket.create_connection(("127.0.0.1", port)))
            client.sendall(b"GET / HTTP/1.1\r\n")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for _ in range(50):
            with opener.open(f"http://127.0.0.1:{port}/") as response:
                self.assertEqual(response.read(), b"hello")

        def in_requests(cost):
            return cost_under(folded(self.trace, cost, "--source=nginx"), "ngx_http_create_request")

        harness.wait_until(lambda: harness.run("memreport", "--source=nginx", self.trace).returncode == 0 and
                           in_requests("leaked") * 57 == in_requests("allocated") * 7 > 0, "7 of 57 are left")
        memattach.detach()
        self.assertGreaterEqual(in_requests("leaked"), 7 * 1024)
        self.assertGreaterEqual(int(re.search(r"(\d+) calls of ngx_destroy_pool", memattach.output)[1]), 100)

"""Lua and LuaJIT. MEMATTACH_TEST_LUA names other interpreters to test, in place of the distribution's."""
import functools
import math
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
import nginx
from harness import children_of, cost_under, folded, output_of, report, wait_until

SCRIPTS = harness.TESTS / "programs/lua"
INTERPRETERS = os.environ.get("MEMATTACH_TEST_LUA", "luajit lua5.1 lua5.3 lua5.4").split()
STRING_HEADER = range(16, 40)


@functools.cache
def is_luajit(interpreter):
    return output_of(interpreter, "-e", "print(jit ~= nil) os.exit(0)").strip() == "true"


def has_snapshots(interpreter):
    """Whether its JIT traces can be read for lines. Tarantool 2.6 is too old, and lacks GC64."""
    return is_luajit(interpreter) and Path(interpreter).name != "tarantool"


def runs_on_the_main_stack(interpreter):
    """Tarantool runs scripts on fibers, where its only thread cannot be borrowed."""
    return Path(interpreter).name != "tarantool"


def environment(modules=None):
    native = harness.program("programs/lua/native.c", "gcc -O2 -g -shared -fPIC -pthread")
    return os.environ | {"LUA_PATH": f"{SCRIPTS}/?.lua;;", "LUA_CPATH": f"{modules or native.parent}/?{'.so' if modules else ''}"}


def line(script, remark):
    """The place in a script that ends with this comment."""
    (number,) = (n for n, text in enumerate((SCRIPTS / script).read_text().splitlines(), 1) if text.endswith(f"-- {remark}"))
    return f"{script}:{number}"


@functools.cache
def place_of(frame):
    script = re.fullmatch(r".* \((?:.*/)?(.*:\d+)\)", frame)
    return script[1] if script else None


def by_places(stacks, natives=()):
    """Costs by the script lines of each stack, and by those native functions."""
    costs = {}
    for stack, cost in stacks.items():
        places = tuple(place_of(frame) or frame for frame in stack if place_of(frame) or frame in natives)
        costs[places] = costs.get(places, 0) + cost
    return costs


def for_each(wanted=lambda interpreter: True):
    """Makes a test for each interpreter of a method that takes one."""
    class Template:
        def __init__(self, method):
            self.method = method

        def __set_name__(self, owner, name):
            for number, interpreter in enumerate(INTERPRETERS):
                if not shutil.which(interpreter) or wanted(interpreter):
                    setattr(owner, f"{name}_{number}_{Path(interpreter).name}".replace(".", "_"), self.bound_to(interpreter))

        def bound_to(self, interpreter):
            def test(case):
                harness.need(interpreter)
                self.method(case, interpreter)
            return test
    return Template


class LuaTest(harness.Test):
    def start_script(self, interpreter, script, *arguments, jit=False):
        prelude = [] if jit else ["-e", "if jit then jit.off() jit.flush() end"]
        return self.start(interpreter, *prelude, SCRIPTS / script, *arguments, env=environment())

    def record_script(self, interpreter, script, *arguments, options=(), jit=False):
        target = self.start_script(interpreter, script, *arguments, jit=jit)
        self.attach_for_its_work(target, options=options)
        self.assertNotIn("Lua is not", str(report(self.trace)["notes"]))
        return target

    def objects(self, cost="leaked", *options):
        return folded(self.trace, cost, "--source=lua", *options)

    def assert_strings(self, size, count, length):
        self.assertIn(size / count - length, STRING_HEADER)


class Stacks(LuaTest):
    def check_stacks(self):
        at = functools.partial(line, "stacks.lua")
        coroutines = (at("wrap"), at("resume"))
        costs = by_places(self.objects(), ["call_back", "resume_from_c"])
        for calls in ((*coroutines, at("inner")), (*coroutines, at("pcall"), at("varargs")),
                      (*coroutines, at("index"), at("metamethod")),
                      (*coroutines, at("call back"), "call_back", at("called back")),
                      (*coroutines, at("resume from C"), "resume_from_c", at("hosted")), (at("after"),)):
            with self.subTest(calls):
                self.assert_strings(costs.get((*calls, at("keep")), 0), 10, 10000)
        self.assertGreater(costs[(*coroutines, at("built-in"))], 99920)
        heap = by_places(folded(self.trace), ["call_back", "keep_block"])
        self.assertEqual(heap[(*coroutines, at("call back"), "call_back", at("malloc"), "keep_block")], 7777)

    @for_each()
    def test_an_attach_inside_coroutines_gives_whole_stacks_in_call_order(self, interpreter):
        self.record_script(interpreter, "stacks.lua")
        self.check_stacks()
        stack = max(self.objects().items(), key=lambda item: item[1] * (place_of(item[0][-1]) == line("stacks.lua", "keep")))[0]
        self.assertRegex(stack[-1], r"^keep \(")
        self.assertGreater(max(map(len, self.objects("leaked", "--interpreter-frames"))), max(map(len, self.objects())))

    @for_each()
    def test_so_does_run(self, interpreter):
        target = self.record(interpreter, SCRIPTS / "stacks.lua", options=["--no-jit", "--free-stacks"], env=environment())
        target.work()
        target.finish()
        self.check_stacks()

    @for_each()
    def test_a_stack_that_moves_is_charged_to_the_recursion(self, interpreter):
        worker = line("growth.lua", "worker")
        for arguments in ([], ["replace"]):
            self.record_script(interpreter, "growth.lua", *arguments)
            costs = by_places(self.objects("allocated"))
            deepest = max((places for places in costs if worker in places), key=costs.get)
            self.assertGreater(costs[deepest], 4000)
            self.assertGreater(deepest.count(line("growth.lua", "deeper")), 100)

    @for_each()
    def test_code_at_a_reused_address_has_its_own_name_and_no_text_is_kept(self, interpreter):
        self.record_script(interpreter, "reloads.lua")
        stacks = self.objects()
        for number in range(1, 21):
            self.assertGreater(cost_under(stacks, f"chunk{number}.lua:2"), 10000)
        self.assertGreater(cost_under(stacks, "[string]:1"), 10000)
        self.assertNotIn(b"swordfish", subprocess.check_output(["zstd", "-dc", self.trace]))


class Totals(LuaTest):
    @for_each()
    def test_ours_agrees_with_the_collector(self, interpreter):
        target = self.record_script(interpreter, "totals.lua", jit=True)
        growth, total = map(int, re.search(r"grew by (\d+) to (\d+)", target.output).groups())
        summary = report(self.trace, "--source=lua")
        # Tables from before the attach were replaced by larger ones, which count in full.
        self.assertAlmostEqual(summary["totals"]["leaked_bytes"] / growth, 1, delta=0.02)
        (own,) = (source["own_total_bytes"] for source in summary["sources"] if source["name"] == "lua")
        self.assertAlmostEqual(own / total, 1, delta=0.005)

    @for_each()
    def test_samples_estimate_the_same(self, interpreter):
        target = self.record_script(interpreter, "totals.lua", options=["--sample=4K"], jit=True)
        growth = int(re.search(r"grew by (\d+)", target.output)[1])
        self.assertAlmostEqual(report(self.trace, "--source=lua")["totals"]["leaked_bytes"] / growth, 1, delta=0.25)

    @for_each(runs_on_the_main_stack)
    def test_a_thread_s_first_sample_may_fall_into_the_making_of_its_state(self, interpreter):
        script = "local n = require('native') for _ = 1, 300 do n.in_new_thread('') n.join_thread() end print('ok')"
        self.assertEqual(output_of("memattach", "run", "--sample=2K", "-o", self.trace, interpreter, "-e", script,
                                   env=environment()), "ok\n")

    @for_each()
    def test_states_on_other_threads_and_states_that_come_and_go(self, interpreter):
        target = self.record_script(interpreter, "states.lua")
        keep = line("worker.lua", "keep")
        self.assertGreaterEqual(cost_under(self.objects("allocated"), keep), 204 * 10 * 10000)
        self.assertAlmostEqual(cost_under(self.objects(), keep) / 10000, 30, delta=5)
        self.assertLess(cost_under(self.objects(), "in_new_state"), 10000)
        # A LuaJIT state that is closed with our allocator in place leaves 128 kB behind.
        self.assertLess(int(re.search(r"address space grew by (-?\d+)", target.output)[1]), 5000)

    @for_each()
    def test_lines(self, interpreter):
        output_of("memattach", "run", "-o", self.trace, "--no-jit", interpreter, SCRIPTS / "lengths.lua")
        text = output_of("memreport", "--source=lua", "--format=lines", self.trace)
        keep = re.escape(line("lengths.lua", "keep"))
        events, size = map(int, re.search(rf"^ALLOCATIONS\n(?:.+\n)*?\S*{keep}: (\d+) events\t\+(\d+) bytes", text).groups())
        self.assertGreaterEqual(events, 10000)
        self.assertGreater(size, 10000 * 10001 / 2)
        self.assertRegex(text, r"\nDEALLOCATIONS\nINTERNAL: \d{5,} events.*\n\tOverrides:\n(\t\t.*\n)*?\t\t\S*lengths.lua:")
        summary = output_of("memreport", "--source=lua", "--format=lines", "--leak-only", self.trace)
        first = re.match(rf"HEAP SUMMARY:\n\S*{keep} holds (\d+) bytes: (\d+) allocs, (\d+) frees", summary)
        held, made, freed = map(int, first.groups())
        # The VM has made a few things for itself there too, such as its buffer.
        self.assertAlmostEqual(made - freed, 10000, delta=10)
        self.assertAlmostEqual(held / (10000 * 10001 / 2), 1.005, delta=0.005)
        self.assertTrue(text.endswith(summary))


class Compiler(LuaTest):
    at = staticmethod(functools.partial(line, "compiled.lua"))

    @for_each(is_luajit)
    def test_a_trace_that_is_older_than_the_attach_has_its_line(self, interpreter):
        target = self.record_script(interpreter, "compiled.lua", jit=True)
        self.assertRegex(target.output, r"while recording:\s+true")
        stacks = self.objects()
        largest = max(stacks, key=stacks.get)
        self.assertEqual([place_of(frame) for frame in largest[-2:]],
                         [self.at("fill"), self.at("keep" if has_snapshots(interpreter) else "loop")])
        self.assertRegex(largest[-1], r"^fill \(" if has_snapshots(interpreter) else r"^fill \[trace\] ")
        self.assertGreater(stacks[largest], 4_000_000)
        self.assertEqual("--no-jit" in output_of("memreport", "--source=lua", self.trace), not has_snapshots(interpreter))

    @for_each(has_snapshots)
    def test_inlined_calls_have_their_lines_and_a_guess_is_marked(self, interpreter):
        at, rounds = functools.partial(line, "inlined.lua"), 20000
        output_of("memattach", "run", "-o", self.trace, interpreter, SCRIPTS / "inlined.lua")
        stacks = {stack: count for stack, count in folded(self.trace, "allocations", "--source=all").items() if count > 1000}
        expected = {(remark,): rounds for remark in ("first string", "second string", "first table", "second table", "outer",
                                                     "built-in", "malloc", "or")}
        expected |= {("tail", "tail called"): rounds, ("with varargs", "varargs"): rounds, ("index", "metamethod"): rounds,
                     ("protected", "innermost"): rounds, ("every other",): rounds / 2, ("the others",): rounds / 2}
        counts = by_places(stacks)
        self.assertEqual(set(counts) - {()}, {tuple(map(at, ("loop", *remarks))) for remarks in expected})
        for remarks, count in expected.items():
            self.assertAlmostEqual(counts[tuple(map(at, ("loop", *remarks)))] / count, 1, delta=0.02)
        self.assertEqual({place_of(frame) for stack in stacks for frame in stack if "[trace]" in frame}, {at("or")})
        self.assertIn("--no-jit", output_of("memreport", self.trace))
        self.assertIn(f"{at('or')} [trace] holds", output_of("memreport", "--format=lines", "--leak-only", self.trace))

    @for_each(has_snapshots)
    def test_code_that_replaces_flushed_code_has_its_own_lines_and_names(self, interpreter):
        output_of("memattach", "run", "-o", self.trace, interpreter, SCRIPTS / "flushes.lua")
        stacks = self.objects("allocations")
        for name in ("by_upvalue", "by_field", "by_global"):
            self.assertAlmostEqual(sum(count for stack, count in stacks.items() if stack[-1].startswith(f"{name} (") and
                                       place_of(stack[-1]) == line("flushes.lua", name)) / 10000, 1, delta=0.01)

    @for_each(is_luajit)
    def test_nothing_else_passes_for_the_table_of_traces(self, interpreter):
        loops = {line("decoys.lua", remark) for remark in ("first", "second", "third")}
        for first_number in range(17, 22):
            output_of("memattach", "run", "-o", self.trace, interpreter, SCRIPTS / "decoys.lua", first_number)
            counts = by_places(self.objects("allocations"))
            self.assertEqual({places[-1] for places, count in counts.items() if places and count >= 990}, loops)

    @for_each(is_luajit)
    def test_the_ffi_takes_heap_with_its_lua_stack_also_in_a_trace(self, interpreter):
        self.record_script(interpreter, "compiled.lua", jit=True)
        stacks = {stack: cost for stack, cost in folded(self.trace).items() if self.at("take") in map(place_of, stack)}
        self.assertEqual(sum(stacks.values()), 5000 * 110)
        lines = {self.at(remark) for remark in (("malloc", "strdup") if has_snapshots(interpreter) else ("foreign loop",))}
        self.assertGreater(sum(cost for places, cost in by_places(stacks).items() if places[-1] in lines), 4000 * 110)
        self.assertEqual(sum(cost for stack, cost in stacks.items() if "strdup" in stack[-1]), 5000 * 10)
        self.assertEqual(len({stack[0] for stack in stacks}), 1)
        self.assertNotIn("[", next(iter(stacks))[0])

    @for_each(is_luajit)
    def test_the_compiler_s_own_memory_is_internal(self, interpreter):
        output_of("memattach", "run", "-o", self.trace, interpreter, "-e",
                  "for i = 1, 300 do loadstring('for i = 1, 200 do end')() end os.exit(0)")
        text = output_of("memreport", "--source=lua", "--format=lines", self.trace)
        self.assertRegex(text, r"^ALLOCATIONS\n(.+\n)*INTERNAL: \d{3,} events")

    @for_each(is_luajit)
    def test_no_jit_gives_exact_lines_and_restores_what_the_script_chose(self, interpreter):
        for choice, afterwards in (("nothing", "true"), ("hook", "true"), ("off", "false")):
            target = self.record_script(interpreter, "compiled.lua", choice, options=["--no-jit"], jit=True)
            self.assertRegex(target.output, rf"(?s)while recording:\s+false.*afterwards:\s+{afterwards}\s+true")
            self.assertGreater(by_places(self.objects())[self.at("fill"), self.at("keep")], 5000 * 1000)
            self.assertEqual(by_places(folded(self.trace))[self.at("take"), self.at("malloc")], 5000 * 100)

    @for_each(is_luajit)
    def test_no_jit_may_come_at_any_moment(self, interpreter):
        script = SCRIPTS / "switches.lua"
        self.assertEqual(output_of("memattach", "run", "-o", self.trace, "--no-jit", interpreter, script),
                         output_of(interpreter, script))


class Hosts(LuaTest):
    def test_a_luajit_that_is_loaded_later_and_twice(self):
        harness.need("luajit")
        for mode in ("run", "attach"):
            program = harness.program("programs/lua/late.c", "gcc -O0 -g")
            if mode == "run":
                target = self.record(program)
                target.work()
                target.finish()
            else:
                self.attach_for_its_work(self.start(program))
            self.assertGreater(cost_under(self.objects("allocated"), "late.lua:1"), 100000)
            self.assertEqual(cost_under(self.objects(), "late.lua:1"), 0)
            self.assertGreater(cost_under(self.objects(), "late.lua:2"), 100000)
            self.assertIn(("run", "[C API]"), [stack[-2:] for stack, cost in self.objects().items() if cost > 50000])

    def test_a_second_lua_is_left_alone_with_one_message(self):
        harness.need("luajit")
        copy = shutil.copy(output_of("gcc", "-print-file-name=libluajit-5.1.so.2").strip(), self.folder / "libcopy.so")
        target = self.start(harness.program("programs/lua/two_copies.c", "gcc -O0 -g"), copy)
        output = self.attach_for_its_work(target).output
        self.assertEqual(output.count("a second copy of Lua, whose states are not recorded"), 1, output)
        self.assertGreater(cost_under(self.objects(), "first.lua"), 100000)
        self.assertEqual(cost_under(self.objects(), "second.lua"), 0)

    def test_an_unknown_lua_is_left_alone_with_a_message(self):
        for flags, message in (("", "failed our self-check"), ("-DPARTIAL", "does not export lua_getinfo")):
            target = self.start(harness.program("programs/lua/impostor.c", f"gcc -O1 -g -rdynamic {flags}"))
            self.assertRegex(self.attach_for_its_work(target).output, f"Lua is not recorded: .*{message}")
            self.assert_leaked("leak_natively", 4321)

    def test_runtime_none_leaves_lua_alone_after_an_earlier_recording(self):
        harness.need("lua5.4")
        target = self.start_script("lua5.4", "stacks.lua")
        self.attach(target.pid).detach()
        self.attach_for_its_work(target, options=["--runtime=none"])
        self.assertNotIn("lua", [source["name"] for source in report(self.trace)["sources"]])
        self.assertEqual(list(by_places(folded(self.trace))), [()])

    @for_each(runs_on_the_main_stack)
    def test_the_installed_module(self, interpreter):
        version = output_of(interpreter, "-e", "print(_VERSION) os.exit(0)").split()[1]
        prefix = harness.installed_copy(harness.BUILD).parent
        # The loader would split a path with a colon in it.
        (self.folder / "prefix").symlink_to(prefix)
        modules = next((self.folder / "prefix").glob(f"lib*/**/lua/{version}"))
        output = output_of(interpreter, SCRIPTS / "module.lua", self.trace, env=environment(modules),
                           preexec_fn=harness.allow_any_tracer)
        self.assertRegex(output, r"^nil\t.+\t2\nnil\t.*/no/such/folder.*\t3\nfalse\t.*zero byte.*\n"
                                 r"true\nnil\t.+\t1\ntrue\n400000\n$")
        sizes = {places: cost for places, cost in by_places(self.objects()).items() if cost >= 100000}
        self.assertEqual(set(sizes), {(line("module.lua", "first"),), (line("module.lua", "second"),)})
        self.assertEqual(cost_under(self.objects("leaked", "--from=halfway"), line("module.lua", "first")), 0)


class Nginx(LuaTest):
    def start_nginx(self):
        shutil.copy(SCRIPTS / "sessions.lua", self.folder)
        return nginx.start(
            self, f'listen unix:{self.folder}/http; location / {{ content_by_lua_block {{ require("sessions")() }} }}',
            http=f'lua_package_path "{self.folder}/?.lua;;";',
            main=nginx.load_lua())

    def send_requests(self, is_over):
        """Fifty at a time, each of which must get its own reply."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(harness.WAIT_TIMEOUT_S)
            connection.connect(str(self.folder / "http"))
            while not is_over.is_set():
                connection.sendall(b"GET / HTTP/1.1\r\nHost: test\r\n\r\n" * 50)
                replies = b""
                while replies.count(b"\r\n0\r\n\r\n") < 50:
                    replies += connection.recv(65536) or self.fail("nginx hung up")
                numbers = re.findall(rb"(?s)HTTP/1.1 200 OK.*?request (\d+)\n", replies)
                self.assertEqual(list(map(int, numbers)), list(range(self.served + 1, self.served + 51)))
                self.served += 50

    def record_requests(self, worker, count, *options):
        with ThreadPoolExecutor() as pool:
            is_over = threading.Event()
            load = pool.submit(self.send_requests, is_over)
            try:
                memattach = self.attach(worker, *options)
                enough = self.served + count
                wait_until(lambda: load.done() or self.served >= enough, "requests have been served")
                memattach.detach()
            finally:
                is_over.set()
            load.result()
        return report(self.trace, "--source=lua")

    def test_a_growing_table_leads_the_report_and_every_request_is_served(self):
        server, (worker,) = self.start_nginx()
        self.served = 0
        for options in ([], ["--no-jit"]):
            self.record_requests(worker, max(10000, self.served), *options)
            self.assertRegex(output_of("memreport", self.trace),
                             rf"(?s)^((?!  at ).)*  at [^\n]*\d +\S*{line('sessions.lua', 'leak')}\n")
        for number in range(18):
            self.assertGreater(self.record_requests(worker, 100, *["--no-jit"] * (number % 2))["totals"]["allocations"], 20)
        self.assertEqual(children_of(server.pid), [worker])
        server.child.send_signal(signal.SIGTERM)
        server.status()
        self.assertNotRegex(server.output, r"\[(error|crit|alert)\]")


class Stress(LuaTest):
    def attach_repeatedly(self, interpreter, times):
        expected = output_of(interpreter, SCRIPTS / "stress.lua", env=environment())
        target = self.start_script(interpreter, "stress.lua", jit=True)
        chance, has_lines = random.Random(8), False
        for _ in range(times):
            options = chance.choice([[], [], ["--no-jit"], ["--free-stacks"], ["-f"], ["--sample=2K"]])
            time.sleep(chance.random() / 100)
            memattach = self.spawn("memattach", "-p", target.pid, "-o", "trace.%p.zst", *options)
            if not memattach.find(r"memattach: attached.*\n"):
                self.fail(f"{memattach.output}the script ended with {target.status()}:\n{target.output}")
            time.sleep(chance.random() / 50)
            memattach.detach()
            self.assertNotIn("Lua", memattach.output)
            has_lines = has_lines or "stress.lua" in harness.run("memreport", "--source=lua", "--cost=allocations",
                                                                 self.folder / f"trace.{target.pid}.zst").stdout
        target.finish()
        self.assertEqual(target.output, expected)
        self.assertTrue(has_lines)

    def attach_a_hundred_times(self, interpreters):
        for interpreter in interpreters:
            self.attach_repeatedly(interpreter, math.ceil(100 / len(interpreters)))

    def test_luajit_gives_the_same_output(self):
        self.attach_a_hundred_times(self.chosen(True))

    def test_lua_gives_the_same_output(self):
        self.attach_a_hundred_times(self.chosen(False))

    def chosen(self, luajit):
        names = [name for name in INTERPRETERS
                 if shutil.which(name) and is_luajit(name) == luajit and runs_on_the_main_stack(name)]
        if not names:
            raise unittest.SkipTest("no such interpreter is installed")
        return names

"""memreport --follow and memattach --live, in tmux."""
import os
import re
import shlex
import signal
from pathlib import Path

import harness
from harness import children_of, output_of, program, report, run, wait_until
from trace_writer import CHUNK, EXEC, LOST, POOL, SCRIPT, TraceWriter, number

STEPS = "programs/leaks_by_steps.c"


class InTmux(harness.Test):
    def open_terminal(self, *argv, redirections="", locale="C.UTF-8"):
        """Runs the command under a shell that then tells its status, and whether it changed the terminal's modes."""
        harness.need("tmux")
        script = (f"trap : INT; modes=$(stty -g); LC_ALL={locale} {shlex.join(map(str, argv))} {redirections}; status=$?; "
                  '[ "$modes" = "$(stty -g)" ] && echo "status $status, modes restored"; read -r _')
        self.terminal_count = getattr(self, "terminal_count", 0) + 1
        self.socket = self.folder / f"tmux-{self.terminal_count}"
        self.tmux("-f", "/dev/null", "new-session", "-d", "-x", 132, "-y", 30, "-c", self.folder, "sh", "-c", script)
        self.addCleanup(run, "tmux", "-S", self.socket, "kill-server")
        # Before the hang-up, with its SIGCONT.
        self.addCleanup(harness.later_kill(int(self.pane("pane_pid")), os.killpg))

    def tmux(self, *arguments):
        return output_of("tmux", "-u", "-S", self.socket, *arguments)

    def pane(self, fact):
        return self.tmux("display-message", "-p", "#{" + fact + "}").strip()

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def see(self, pattern, without=r"\A\Z"):
        """Waits for a screen that has the one and not the other."""
        def look():
            self.screen = self.tmux("capture-pane", "-p")
            return not re.search(without, self.screen, re.M) and re.search(pattern, self.screen, re.M | re.S)
        try:
            return wait_until(look, f"the screen shows {pattern!r}")
        except AssertionError as failure:
            raise AssertionError(f"{failure}:\n{self.screen}") from None

    def see_the_end(self, status=0):
        self.see(f"status {status}, modes restored")
        self.assertEqual((self.pane("alternate_on"), self.pane("cursor_flag")), ("0", "1"))

    def started(self, name):
        """The pid of a command that runs below the shell."""
        pids = [int(self.pane("pane_pid"))]
        for pid in pids:
            if Path(f"/proc/{pid}/comm").read_text().strip() == name:
                return pid
            pids += children_of(pid)
        raise AssertionError(f"{name} is not running")


class Follow(InTmux):
    def setUp(self):
        super().setUp()
        self.writer = writer = TraceWriter(self.trace)
        self.leak = writer.bucket(["main", "serve", "remember", "xmalloc"], 1024)
        self.cache = writer.bucket(["main", "warm_up", "fill_cache"], 1 << 20)
        self.scratch = writer.bucket(["main", "serve", "parse"], 16)
        self.cache_chunk = writer.allocate(self.cache, 8)
        self.work(400)

    def work(self, chunk_count):
        """Each chunk, a quarter of a second, leaks 1 KiB."""
        for _ in range(chunk_count):
            self.writer.allocate(self.leak, 1)
            self.writer.free(self.scratch, self.writer.allocate(self.scratch, 50), 50)
            self.writer.end_chunk()
        self.writer.append()

    def follow(self, *options, **terminal):
        self.open_terminal("memreport", "--follow", *options, self.trace, **terminal)
        self.see(r"remember.*q quit")

    def test_it_goes_on_with_its_baseline_when_a_watch_replaces_the_trace(self):
        watched = self.folder / "watch-000001-pid1.zst"
        watched.write_bytes(self.trace.read_bytes())
        self.open_terminal("memreport", "--follow", watched)
        self.see(r"\+4\.00 KiB/s +400 KiB .*remember.*q quit")
        self.press("b")
        self.see("B no baseline")
        self.work(12)
        os.link(self.trace, self.folder / "new")
        os.rename(self.folder / "new", watched)
        self.see(r" 12\.0 KiB +12 +12 .*remember")
        self.work(8)
        self.see(r" 20\.0 KiB +20 +20 .*remember")

    def test_figures_sorting_stacks_and_filter(self):
        self.follow()
        self.see(r"heap 8\.39 MiB  \+4\.00 KiB/s  204 allocations/s.*RSS 8\.00 MiB")
        self.see(r"SITE\s+\+4\.00 KiB/s +400 KiB +400 +400 +4 +▁\S+▇  growing +remember  server.c:12\n"
                 r" +0 +8\.00 MiB +8 +8 +0 +\S+ +levelled +fill_cache.*churning +parse")
        for key, order in (("l", "▼LIVE.*fill_cache.*remember.*parse"), ("a", "▼ALLOCS .*parse.*remember.*fill_cache"),
                           ("r", "▼ALLOCS/S.*parse.*remember"), ("g", "▼GROWTH.*remember.*fill_cache")):
            self.press(key)
            self.see(order)
        self.press("Enter")
        self.see(r"400 KiB in 400 blocks.*via xmalloc.*at remember.*from serve.*from main", without="fill_cache")
        self.press("Left", "Down", "Enter")
        self.see(r"at fill_cache.*from warm_up")
        self.press("Left", "/", "jkqb?")
        self.see(r"Only stacks with 'jkqb\?'.*No stack matches")
        self.press("C-u", "servx", "BSpace", "e", "Enter")
        self.see(r"Only stacks with 'serve'.*remember", without="^.*Function, file")
        self.press("/", "C-u", "warm", "Enter")
        self.see(r"'warm'.*fill_cache", without="remember|parse")
        self.press("Escape")
        self.see(r"remember.*fill_cache", without="Only stacks")
        self.press("?")
        self.see("Any key goes back")
        self.press("q", "q")
        self.see_the_end()

    def test_pause_and_baseline(self):
        self.follow()
        self.press("p")
        self.see("PAUSED")
        self.work(100)
        self.press("l")
        self.see(r"PAUSED  1 min 40 s.*▼LIVE.* 400 KiB")
        self.press("b")
        self.see(r"heap 0 B.*allocated after 2 min 5 s.*Nothing has been allocated")
        self.writer.free(self.cache, self.cache_chunk, 3)
        self.writer.free(self.leak, self.writer.chunk_count - 1, 1)
        self.writer.free(self.leak, self.writer.chunk_count - 2, 1, LOST)
        self.work(7)
        self.see(r"heap 7\.00 KiB.* 7\.00 KiB +7 +7 .*remember", without="fill_cache")
        self.press("B")
        self.see(r"5\.00 MiB +5 +8 .*fill_cache.* 506 KiB +506 +507 ", without="allocated after")

    def test_nothing_is_suppressed(self):
        self.writer.allocate(self.writer.bucket(["main", "setlocale"], 3072), 1)
        self.work(1)
        self.assertEqual(report(self.trace)["suppressed_bytes"], 3072)
        self.follow()
        self.see(r" 3\.00 KiB +1 +1 .*setlocale")

    def test_the_stacks_of_a_site_are_listed_by_group(self):
        self.writer.add_source(POOL, "pool")
        for group, count in (("requests", 3), ("sessions", 2)):
            self.writer.allocate(self.writer.bucket(["main", "remember"], 1024, POOL, group), count)
        self.work(1)
        self.follow("--source=pool")
        self.press("Enter")
        self.see(r"3\.00 KiB in 3 blocks[^\n]*, in requests.*2\.00 KiB in 2 blocks[^\n]*, in sessions")

    def test_it_reads_only_what_is_new_and_waits_for_whole_frames(self):
        late = self.writer.bucket(["main", "named_late"], 3000)
        self.writer.allocate(late, 1)
        self.writer.end_chunk(with_symbols=False)
        frame = self.writer.take_frame()
        self.writer.append(frame[:20])
        self.follow()
        # What it has read is spoilt, so that reading it again would show.
        with open(self.trace, "r+b") as file:
            file.write(bytes(self.trace.stat().st_size - 20))
        self.writer.append(frame[20:])
        self.see(r"2\.93 KiB +1 +1 [^\n]*server\+0x")
        self.writer.add_symbols()
        self.writer.finish()
        self.see(r"ended.*Recording ended because.*2\.93 KiB +1 +1 [^\n]*named_late", without=r"server\+0x")

    def test_damage_is_shown_and_the_figures_stay(self):
        self.writer.add(CHUNK, number(1))
        self.writer.append()
        self.follow()
        self.see(r"damaged after byte.* 400 KiB")

    def test_blocks_that_an_exec_discards_are_not_freed(self):
        self.writer.free(self.cache, self.cache_chunk, 8, EXEC)
        self.work(400)
        self.follow()
        sites = report(self.trace, "--cost=allocated")["sites"]
        self.assertEqual([site["trend"] for site in sites if site["site"]["function"] == "fill_cache"], ["levelled"])
        self.see(r"levelled +fill_cache")

    def test_a_free_from_before_the_start_is_damage(self):
        self.writer.free(self.leak, -5, 1)
        self.work(1)
        self.follow()
        self.assertFalse(report(self.trace)["complete"])
        self.see("damaged after byte")

    def test_resizing(self):
        self.follow()
        for width, height, pattern in ((60, 12, r"\A server +pid 100[^\n]* s\n.*LIVE  SITE.*remember.*q quit[^\n]*\n\Z"),
                                       (3, 2, r"\A[^\n]{0,3}\n[^\n]{0,3}\n\Z"),
                                       (200, 50, r"\A server {150,}pid.*BLOCKS.*\n{20} q quit[^\n]*\n\Z")):
            self.tmux("resize-window", "-x", width, "-y", height)
            self.see(pattern)

    def test_sources_several_traces_and_hostile_names(self):
        name = os.fsdecode(b"a\x1b[2J\n\xff%s\xe6\xbc\xa2")
        other = TraceWriter(self.folder / "other.zst", name, pid=200)
        other.add_source(POOL, "arena")
        other.allocate(other.bucket(["main", (name, "app.lua", 7, SCRIPT)], 500, POOL, "request"), 1)
        other.end_chunk()
        other.finish()
        for locale, last in (("C.UTF-8", "漢"), ("C", r"\?")):
            shown = rf"a\\x1b\[2J\\x0a\\xff%s{last}"
            self.open_terminal("memreport", "--follow", "--source=arena", other.path, self.trace, locale=locale)
            self.see(rf"{shown}.*\(1 of 2\).*arena 500 B.*{shown}  app.lua:7")
            self.press("Enter")
            self.see("1 allocation, in request")
            self.press("s")
            self.see("heap 0 B")
            self.press("Tab")
            self.see(r"pid 100 \(2 of 2\).*remember")

    def test_every_ending_restores_the_terminal(self):
        for number_, status in ((signal.SIGINT, 0), (signal.SIGTERM, 0), (signal.SIGHUP, 0), (signal.SIGABRT, 134)):
            self.follow()
            os.kill(self.started("memreport"), number_)
            self.see_the_end(status)

    def test_it_ends_with_its_terminal(self):
        self.open_terminal(*harness.WITHOUT_LEAK_CHECK, "memreport", "--follow", self.trace)
        self.see("q quit")
        viewer = self.started("memreport")
        self.tmux("kill-server")
        wait_until(lambda: harness.has_ended(viewer), "the view has ended")

    def test_refusals(self):
        self.assert_refused(["memreport", "--follow", self.trace], "needs a terminal", 2)
        self.assert_refused(["memreport", "--follow", "--from=1", self.trace], "--from.*press b", 2)
        self.assert_refused(["memreport", "--follow", "-"], "cannot read a pipe", 2)
        self.assert_refused(["memreport", "--follow", __file__], "not a memattach trace", 2)
        for kind in ("dumb", "no-such-terminal"):
            self.open_terminal("env", f"TERM={kind}", "memreport", "--follow", self.trace)
            self.see(f"type '{kind}'; set TERM")
            self.see_the_end(2)


class Live(InTmux):
    def attach_live(self, *options):
        target = self.start(program(STEPS))
        self.open_terminal("memattach", "-p", target.pid, "--live", "-o", self.trace, *options)
        self.see("recording.*q stop")
        target.work()
        return target

    def assert_complete(self, leaked):
        self.see(r"memattach: attached.*memattach: next: memreport")
        self.assertTrue(report(self.trace)["complete"])
        self.assert_leaked("steady_leak", leaked)

    def test_q_detaches(self):
        target = self.attach_live()
        self.see(r"9\.77 KiB +1 +1 [^\n]*steady_leak  leaks_by_steps.c:9")
        target.work()
        self.see(r"19\.5 KiB +2 +2 [^\n]*steady_leak")
        self.press("q")
        self.see_the_end()
        self.assert_complete(20000)
        target.work()

    def test_ctrl_c_and_the_programs_end(self):
        for end in (lambda target: self.press("C-c"), lambda target: target.send("x")):
            end(self.attach_live())
            self.see_the_end()
            self.assert_complete(10000)

    def test_recording_outlives_a_killed_view(self):
        target = self.attach_live()
        os.kill(self.started("memreport"), signal.SIGKILL)
        self.see("recording goes on without it")
        target.work()
        self.press("C-c")
        self.see_the_end()
        self.assert_complete(20000)

    def test_the_view_ends_with_a_killed_memattach(self):
        self.attach_live()
        viewer = self.started("memreport")
        os.kill(self.started("memattach"), signal.SIGKILL)
        wait_until(lambda: harness.has_ended(viewer), "the view has ended")
        wait_until(lambda: self.pane("alternate_on") == "0", "the screen is back")

    def test_run_with_a_child_that_comes_later(self):
        os.mkfifo(self.folder / "input")
        pipe = os.open(self.folder / "input", os.O_RDWR)
        self.addCleanup(os.close, pipe)
        self.open_terminal("memattach", "run", "--live", "-f", "--", "sh", "-c", f"read -r _; {program(STEPS)}; exit 3",
                           redirections="<input")
        self.see("recording.*q stop")
        os.write(pipe, b"\n\n")
        self.see(r"\(1 of 2\)")
        self.press("Tab")
        self.see(r"\(2 of 2\).*steady_leak.*q stop", without="ready|done")
        self.press("q")
        self.see("next: memreport.*next: memreport")
        os.write(pipe, b"\n")
        self.see("^done")
        os.write(pipe, b"x")
        self.see_the_end(3)

    def test_no_terminal_no_attach(self):
        target = self.start(program(STEPS))
        self.assert_refused(["memattach", "-p", target.pid, "--live", "-o", self.trace], "--live needs a terminal",
                            start_new_session=True)
        self.assertFalse(self.trace.exists())

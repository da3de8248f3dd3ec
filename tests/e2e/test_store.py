"""A watch's folder: it stays within --keep and loses nothing. tests/unit/test_folder.c checks the sums over long times."""
import contextlib
import os
import shutil
import signal
from pathlib import Path

import harness
import test_watch
from harness import TESTS, children_of, cost_under, folded, output_of, report, wait_until

KEEP = 1 << 20


def size_of(folder):
    total = 0
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):
            total += path.lstat().st_size
    return total


def store_of(watch):
    for child in children_of(watch.pid):
        with contextlib.suppress(OSError):
            if Path(f"/proc/{child}/cmdline").read_text().split("\0")[1:2] == ["store"]:
                return child
    return None


class Store(test_watch.WatchTest):
    def setUp(self):
        super().setUp()
        self.service = self.start(self.copy("spreading", "programs/spreading.c"))

    def watch_service(self, *options, **more):
        watch = self.watch("-p", self.service.pid, *options, **more)
        self.await_attach(watch, self.service.pid)
        # The reader writes the start of its trace on a thread of its own.
        traces = f"/proc/{watch.pid}/root{self.traces}"
        wait_until(lambda: harness.run("memreport", traces).returncode == 0, "there is a recording")
        return watch

    def await_leak(self, function, size):
        wait_until(lambda: cost_under(folded(self.traces, "leaked", f"--focus={function}"), function) == size,
                   "it is in the folder")

    def test_a_living_process_with_many_stacks_keeps_its_totals_and_its_leak(self):
        watch = self.watch_service("--keep=1M", "--holders")
        trace = next(self.traces.glob("*.zst"))
        with trace.open() as first:
            for count in range(1, 7):
                self.tell(self.service, "spread 16000")
                self.await_leak("leak_in_service", count * 1000000)
                self.assertLessEqual(size_of(self.traces), KEEP)
            wait_until(lambda: not os.fstat(first.fileno()).st_nlink, "the trace is replaced")
        self.tell(self.service, "spread 16000")
        self.stop(watch)
        self.assertLessEqual(size_of(self.traces), KEEP)
        for cost, total in (("leaked", 7 * 2000 * 100), ("allocations", 7 * 16000)):
            stacks = folded(self.traces, cost)
            self.assertEqual(cost_under(stacks, "spread") + cost_under(stacks, "[other stacks]"), total)
        self.assertEqual(self.leaked(), 7000000)
        self.assertIn("leak_in_service", output_of("memreport", "--by=holder", trace))

    def test_workers_are_folded_while_the_store_is_killed_and_the_folder_is_copied(self):
        self.traces.mkdir()
        outside = Path(shutil.copy(TESTS / "traces/version-1.zst", self.folder / "outside.zst"))
        shutil.copy(outside, self.traces / "watch-000001-pid1.zst")
        (self.traces / "watch-000002-pid2.zst").symlink_to(outside)
        (self.traces / "watch-000003-folded9.zst").write_text("mine")
        (self.traces / "notes.txt").write_text("mine")
        others = {path: path.read_bytes() for path in self.traces.iterdir()}
        watch, mirror = self.watch_service("--keep=1M"), self.folder / "mirror"
        for count in range(1, 5):
            self.tell(self.service, "brief 40")
            if count % 2:
                wait_until(lambda: store_of(watch), "the store runs")
                os.kill(store_of(watch), signal.SIGKILL)
            self.await_leak("leak_in_worker", count * 40 * 777)
            # As with rsync, the mirror keeps the files that have gone since.
            harness.run("cp", "-r", f"{self.traces}/.", mirror)
        wait_until(lambda: len(list(self.traces.glob("*folded*"))) > 1 and store_of(watch), "the workers are folded")
        self.stop(watch)
        harness.run("cp", "-r", f"{self.traces}/.", mirror)
        for folder in (self.traces, mirror):
            self.assertEqual(cost_under(folded(folder), "leak_in_worker"), 160 * 777)
        self.assertLess(len(list(self.traces.iterdir())), 160)
        self.assertEqual({path: path.read_bytes() for path in others}, others)
        fold = next(path for path in self.traces.glob("*folded*") if path not in others)
        for form in ("text", "json", "html", "svg", "pprof", "massif", "lines"):
            output_of("memreport", f"--format={form}", "-o", self.folder / form, fold)

    def test_a_disk_that_fills_up_loses_nothing(self):
        harness.need_root()
        self.traces.mkdir()
        mount = 'mount -t tmpfs -o size=4m none "$0" && exec "$@"'
        watch = self.watch_service(wrapper=["unshare", "--mount", "sh", "-c", mount, self.traces])
        self.traces = Path(f"/proc/{watch.pid}/root{self.traces}")
        self.tell(self.service, "brief 20")
        self.await_leak("leak_in_worker", 20 * 777)
        self.tell(self.service, "spread 8000")
        self.await_leak("leak_in_service", 1000000)
        # The store must not do its work in the moment before the disk is quite full.
        wait_until(lambda: store_of(watch), "the store runs")
        os.kill(store_of(watch), signal.SIGSTOP)
        harness.run("dd", "if=/dev/zero", f"of={self.traces}/other", "bs=4k")
        os.kill(store_of(watch), signal.SIGCONT)
        self.tell(self.service, "spread 8000")
        watch.expect("cannot tidy the folder: .*No space left on device")
        self.assertEqual(self.leaked("leak_in_worker"), 20 * 777)
        (self.traces / "other").unlink()
        self.await_leak("leak_in_service", 2000000)
        self.assertEqual(cost_under(folded(self.traces, "allocations"), "spread"), 16000)
        self.stop(watch)
        self.assertEqual(self.attached(watch).count(self.service.pid), 1, watch.output)

    def test_the_oldest_snapshots_go_first(self):
        self.traces.mkdir()
        snapshot = (TESTS / "traces/version-2-snapshot.zst").read_bytes()
        skippable_frame = bytes.fromhex("502a4d18") + (200000).to_bytes(4, "little") + bytes(200000)
        paths = [self.traces / f"watch-{serial:06}-pid7-snapshot.zst" for serial in range(1, 7)]
        for path in paths:
            path.write_bytes(snapshot + skippable_frame)
        self.stop(self.watch_service("--keep=1M"))
        self.assertEqual([path.exists() for path in paths], [False] * 3 + [True] * 3)


class KeptTrace(harness.Test):
    def test_the_folded_trace_of_format_version_3(self):
        trace = TESTS / "traces/version-3-folded.zst"
        self.assertEqual(cost_under(folded(trace), "leak_in_worker"), 32 * 777)
        self.assertEqual(report(trace)["totals"]["peak_bytes"], 777)

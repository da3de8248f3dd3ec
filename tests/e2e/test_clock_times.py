"""The clock times that --from and --to take."""
import os
import time
from datetime import datetime, timezone
from unittest import mock

import harness
from harness import output_of, report
from trace_writer import MARK, TraceWriter

BERLIN = "CET-1CEST,M3.5.0,M10.5.0/3"
MINUTE_US = 60 * 10 ** 6


class ClockTimes(harness.Test):
    def setUp(self):
        super().setUp()
        self.enterContext(mock.patch.dict(os.environ, TZ=BERLIN))

    def write(self, start, hours, mark=None, path=None):
        """`start` is in UTC. A block is allocated each minute."""
        start_s = start if isinstance(start, int) else int(datetime.fromisoformat(start).replace(tzinfo=timezone.utc).timestamp())
        writer = TraceWriter(path or self.trace, start_us=start_s * 10 ** 6)
        bucket = writer.bucket(["main", "remember"], 100)
        for minute in range(int(60 * hours)):
            if mark and minute == 10:
                writer.remark(MARK, mark)
            writer.allocate(bucket, 1)
            writer.end_chunk(MINUTE_US)
        return writer.finish()

    def start_of(self, text, *options):
        return report(self.trace, "--from", text, *options)["start_time"]

    def assert_unusable(self, message, *options):
        self.assert_refused(["memreport", *options, self.trace], f"{message}.*; the recording runs from 20.* to .*CES?T", 2)

    def test_each_way_to_write_a_time(self):
        self.write("2026-12-27 12:00", 48)
        for text in ("03:00", "3:00:01", "3am", "3:00 AM", "-10h", "38h", "2026-12-29 03:00", "Dec 29 03:00:01", "Tue 03:00",
                     "Tue 2026-12-29 03:00:01 CET", "Tue 2026-12-29 02:00:01 UTC", "2026-12-29T02:00:00Z", "02:00 UTC",
                     "2026-12-29T03:00:01.123456+0100", "2026-12-28T21:00-05:00", "20261229T020001Z", "Dec 29 03:00:01.123456",
                     "Tue Dec 29 03:00:01 CET 2026", "Tue, 29 Dec 2026 02:00:01 +0000", "December 29th, 2026 at 3:00 am",
                     "2026/12/29 03:00:01", "29/Dec/2026:03:00:01 +0100", "29.12.2026 03:00", "29/12/2026 03:00",
                     "12/29/2026 03:00", "2026-12-29 03:00:01,500", "@1798509600", "@1798509600.5"):
            with self.subTest(text):
                self.assertEqual(self.start_of(text), "2026-12-29T03:00:00+01:00")
        self.assertEqual(self.start_of("2026-12-28"), "2026-12-28T00:00:00+01:00")
        self.assertEqual(self.start_of("15:00"), "2026-12-28T15:00:00+01:00")
        self.assertEqual(self.start_of("12:00", "--to", "03:00"), "2026-12-28T12:00:00+01:00")
        self.assertEqual(report(self.trace, "--from=-2h", "--to=-30m")["totals"]["allocations"], 90)

    def test_times_that_count_from_now(self):
        # In this zone it is about noon, so the day does not change meanwhile.
        now = int(time.time())
        ahead = 12 - time.gmtime(now).tm_hour
        os.environ["TZ"] = f"XYZ{-ahead:+}"
        midnight = (now + 3600 * ahead) // 86400 * 86400 - 3600 * ahead
        self.write(midnight - 2 * 86400, 60)
        for text, hours in (("today", 48), ("yesterday", 24), ("yesterday 23:00", 47)):
            self.assertEqual(report(self.trace, "--from", text)["start_s"], 3600 * hours)
        start = midnight - 2 * 86400 + report(self.trace, "--from", "2 hours ago", "--to", "now")["start_s"]
        self.assertTrue(now - 7200 - 61 <= start <= time.time() - 7200)

    def test_a_year_is_found_across_new_year(self):
        self.write("2026-12-31 20:00", 6)
        self.assertEqual(self.start_of("Dec 31 23:00"), "2026-12-31T23:00:00+01:00")
        self.assertEqual(self.start_of("Jan 1 01:00"), "2027-01-01T01:00:00+01:00")

    def test_a_mark_keeps_its_name(self):
        for name in ("today", "14:00", "-2h"):
            self.write("2026-12-29 12:00", 4, mark=name)
            self.assertEqual(report(self.trace, "--from", name)["start_s"], 600)

    def test_an_unusable_time_is_refused_with_its_cause(self):
        self.write("2026-12-29 12:00", 4)
        for text, cause in (("03/04/2026", "either number could be the month"), ("2026-02-30", "no such day"),
                            ("Mon 2026-12-29 14:00", "another day of the week"), ("14:00 EST", "local zone was then CET"),
                            ("03:00", "outside the recording"), ("2026-12-30", "beyond the end"), ("25:00", "not a time"),
                            ("2026-13-01", "not a time"), ("-", "not a time"), ("", "not a time"), ("@", "not a time")):
            with self.subTest(text):
                self.assert_unusable(cause, "--from", text)
        self.assert_unusable("before anything was recorded", "--to=-5h")
        self.assert_refused(["memreport", "--from=-1h", "--to=-2h", self.trace], "--to must be later", 2)

    def test_a_window_that_reaches_beyond_the_recording_gets_a_note(self):
        self.write("2026-12-29 12:00", 4)
        whole = report(self.trace, "--from=-5h", "--to=2027-01-01")
        self.assertEqual(whole["totals"]["allocations"], 240)
        self.assertEqual(whole["notes"], [f"{option} the recording, which runs from 2026-12-29 13:00:00 to 17:00:00 CET"
                                          for option in ("--from '-5h' lies before", "--to '2027-01-01' lies after")])

    def test_changes_of_the_clocks(self):
        self.write("2026-03-27 22:00", 30)
        for text in ("02:30", "2026-03-29 02:30"):
            self.assert_unusable("the clocks skipped that time", "--from", text)
        self.write("2026-10-24 22:00", 6)
        for text in ("02:30", "Oct 25 02:30"):
            self.assert_unusable(r"came twice .* add \+0200 or \+0100", "--from", text)
        for text, offset in (("02:30 CEST", "+02:00"), ("2026-10-25 02:30 CET", "+01:00"), ("02:30+0100", "+01:00")):
            self.assertEqual(self.start_of(text), f"2026-10-25T02:30:00{offset}")

    def test_traces_from_different_times_are_put_on_one_clock(self):
        self.write("2026-12-29 12:00", 1)
        later = self.write("2026-12-29 15:00", 1, path=self.folder / "later.zst")
        self.assertEqual(report(self.trace, later, "--from=13:30")["totals"]["allocations"], 90)
        self.assertEqual(report(self.trace, later, "--from=-10m")["totals"]["allocations"], 20)

    def test_a_long_recording_is_shown_by_the_clock(self):
        self.assertRegex(output_of("memreport", self.write("2026-12-29 12:00", 4)),
                         r"(?s)peak .* at 2026-12-29 1\d:00:00\D.*2026-12-29 13:00:00 +2026-12-29 17:00:00\n")
        self.assertRegex(output_of("memreport", self.write("2026-12-29 12:00", 0.5)), r"0 +30 min 0 s\n")

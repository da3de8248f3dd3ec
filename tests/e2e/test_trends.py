"""Which sites are growing, and which line each is charged to."""
import random
import re

import harness
from harness import output_of, program, report, wait_until
from trace_writer import DETACHED, EXITED, RSS, SCRIPT, TraceWriter

CHUNKS, MIB = 60, 1 << 20
OLDER_FREES, COLLECTIONS = 3, 5


def growing(summary):
    return [site["site"]["function"] for site in summary["sites"] if site["trend"] == "growing"]


class Curves(harness.Test):
    def write(self, sizes, blocks_at, metrics_at=lambda chunk: ()):
        """`blocks_at` gives, by function, how many blocks it holds after a chunk."""
        writer = TraceWriter(self.trace)
        buckets = {name: writer.bucket(["main", name.split(":")[0]], size) for name, size in sizes.items()}
        held = {name: [] for name in sizes}
        for chunk in range(1, CHUNKS + 1):
            for name, count in blocks_at(chunk).items():
                while len(held[name]) < count:
                    held[name].append(writer.allocate(buckets[name], 1))
                while len(held[name]) > count:
                    writer.free(buckets[name], held[name].pop(), 1)
            writer.end_chunk(metrics=metrics_at(chunk))
        writer.finish(EXITED)
        return report(self.trace)

    def test_a_rate_leaves_out_spikes_and_steps(self):
        def blocks_at(chunk):
            extras = {"alone": 0, "spike": 1000 * (18 < chunk < 22), "early_spike": 1000 * (chunk < 4),
                      "step": 3000 * (chunk > 18), "fill": 200 * min(chunk, 15)}
            return {name: 4 * chunk + extra for name, extra in extras.items()}

        sites = self.write(dict.fromkeys(blocks_at(0), 1000), blocks_at)["sites"]
        self.assertEqual(len(sites), 5)
        for site in sites:
            self.assertAlmostEqual(site["growth_bytes_per_s"] / 16000, 1, delta=0.1, msg=site["site"])

    def test_an_array_that_doubled_twice_is_growing_while_it_fills(self):
        def write(full_at):
            # Both arrays exist while one is copied, and the first replaced one from before the attach.
            return self.write({"append:small": 64 * MIB, "append:large": 128 * MIB},
                              lambda chunk: {"append:small": int(5 <= chunk <= 24), "append:large": int(chunk >= 24)},
                              lambda chunk: [(RSS, (25 + min(chunk, full_at) * 17 // 10) * MIB), (OLDER_FREES, 1)])

        self.assertEqual(growing(write(CHUNKS)), ["append"])
        self.assertEqual(growing(write(25)), [])
        self.assertIn("too short a time to tell about 1 site. Record for 1 min", output_of("memreport", self.trace))

    def test_a_leak_is_found_beside_a_full_cache(self):
        for leaks_per_chunk in (1, 100):
            summary = self.write({"cache": 2000, "leak": 500},
                                 lambda chunk: {"cache": 100 * chunk, "leak": leaks_per_chunk * chunk},
                                 lambda chunk: [(RSS, 8 * MIB + 500 * leaks_per_chunk * chunk), (OLDER_FREES, 100 * chunk)])
            self.assertEqual(growing(summary), ["leak"])
            self.assertEqual([site["replaces_older_blocks"] for site in summary["sites"]], [False, True])

    def test_a_leak_into_free_memory_is_growing_though_the_rss_is_flat(self):
        summary = self.write({"leak": 2000}, lambda chunk: {"leak": 20 * chunk}, lambda chunk: [(OLDER_FREES, 30)])
        self.assertEqual(growing(summary), ["leak"])

    def test_older_buffers_that_are_resized_are_growing(self):
        summary = self.write({f"buffers:{size}": size * 1000 for size in range(1, CHUNKS + 1)},
                             lambda chunk: {f"buffers:{size}": 100 * (size == chunk) for size in range(1, CHUNKS + 1)},
                             lambda chunk: [(RSS, 8 * MIB + 100000 * chunk), (OLDER_FREES, 100)])
        self.assertEqual(growing(summary), ["buffers"])

    def test_the_fastest_comes_first_and_shows_what_it_grew_to(self):
        summary = self.write({"large": MIB, "slow": 1024, "fast": 8192},
                             lambda chunk: {"large": 50, "slow": chunk, "fast": chunk % CHUNKS})
        self.assertEqual([(site["site"]["function"], site["leaked_bytes"], site["grew_to_bytes"]) for site in summary["sites"]],
                         [("fast", 0, 59 * 8192), ("slow", 60 * 1024, 60 * 1024), ("large", 50 * MIB, 0)])
        self.assertRegex(output_of("memreport", self.trace), r"1\. grew to 472 KiB, then freed .* growing by")

    def test_a_site_that_grows_by_many_stacks_comes_first_in_json_too(self):
        writer = TraceWriter(self.trace)
        buckets = [writer.bucket(["main", "lesser"], 2000), *(writer.bucket([f"path{i}", "greater"], 1000) for i in range(3))]
        for _ in range(CHUNKS):
            for bucket in buckets:
                writer.allocate(bucket, 1)
            writer.end_chunk()
        self.assertEqual(growing(report(writer.finish())), ["greater"] * 3 + ["lesser"])

    def test_every_part_of_a_full_cache_is_replacing(self):
        summary = self.write({"entries": 300, "list_nodes": 48, "index_nodes": 24},
                             lambda chunk: {"entries": 200 * chunk, "list_nodes": 10 * chunk, "index_nodes": 10 * chunk},
                             lambda chunk: [(RSS, 8 * MIB), (OLDER_FREES, 220 * chunk)])
        self.assertEqual([site["replaces_older_blocks"] for site in summary["sites"]], [True] * 3)

    def test_a_plug_in_that_may_be_taking_the_room_of_a_servers_cache_is_too_soon_to_tell(self):
        writer = TraceWriter(self.trace, module="/usr/bin/server")
        cache = writer.bucket(["main", "set"], 1000)
        plug_in = writer.bucket(["main", ("price", "/srv/price.lua", 7, SCRIPT)], 1000)
        for chunk in range(CHUNKS):
            writer.allocate(cache, 100)
            writer.allocate(plug_in, 50)
            writer.end_chunk(metrics=[(OLDER_FREES, 150 * chunk)])
        self.assertEqual([(site["trend"], site["replaces_older_blocks"], site["record_for_s"] > 15)
                          for site in report(writer.finish())["sites"]], [("levelled", True, True), ("levelled", False, True)])
        self.assertIn("No site is growing for certain", output_of("memreport", self.trace))

    def test_a_cache_that_another_line_refills_is_not_growing(self):
        summary = self.write({"preload": 4000, "refresh": 4000, "leak": 100},
                             lambda chunk: {"preload": 1000 - 10 * chunk, "refresh": 10 * chunk, "leak": 10 * chunk})
        self.assertEqual(growing(summary), ["leak"])

    def test_an_array_that_doubled_once_is_growing_while_it_fills(self):
        def write(rss_per_chunk):
            return self.write({"append": 64 * MIB}, lambda chunk: {"append": int(chunk >= 20)},
                              lambda chunk: [(RSS, 40 * MIB + rss_per_chunk * chunk), (OLDER_FREES, int(chunk >= 20))])

        self.assertAlmostEqual(write(MIB // 4)["sites"][0]["growth_bytes_per_s"] / MIB, 1, delta=0.1)
        self.assertEqual(growing(write(0)), [])


class Noise(harness.Test):
    """It swings by three times what the leak gains in all, at the same site."""

    def verdicts(self, leak_per_chunk, noise_in):
        for seed in range(10):
            writer, chance, held = TraceWriter(self.trace), random.Random(seed), []
            bucket, scratch = writer.bucket(["main", "site"], 4000), writer.bucket(["main", "scratch"], 100)
            for _ in range(CHUNKS):
                writer.allocate(bucket, leak_per_chunk)
                writer.free(scratch, writer.allocate(scratch, 100000), 100000)
                noise_in(writer, bucket, held, lambda: chance.randrange(1, 30 * CHUNKS))
                writer.end_chunk()
            sites = report(writer.finish(), "--cost=allocated")["sites"]
            (site,) = (site for site in sites if site["site"]["function"] == "site")
            self.assertLessEqual(site["grew_to_bytes"], 2 * site["leaked_bytes"], "a fall was taken for a shutdown")
            yield round(site["growth_bytes_per_s"] / 160000), site["record_for_s"]

    @staticmethod
    def requests(writer, bucket, held, draw):
        for blocks in held:
            writer.free(bucket, *blocks)
        count = draw()
        held[:] = [(writer.allocate(bucket, count), count)]

    @staticmethod
    def stack(writer, bucket, held, draw, moves=20):
        """The newest blocks go first, so some of the noise lasts."""
        for count in (draw() for _ in range(moves)):
            while (excess := sum(blocks for _, blocks in held) - count) > 0:
                chunk, blocks = held.pop()
                writer.free(bucket, chunk, min(blocks, excess))
                held += [(chunk, blocks - excess)] * (blocks > excess)
            if excess:
                held.append((writer.allocate(bucket, -excess), -excess))

    def wandering_stack(self, writer, bucket, held, draw):
        """Its height is a random walk, so its blocks last long, and its curve has slopes of its own."""
        self.stack(writer, bucket, held, lambda: abs(sum(blocks for _, blocks in held) + (draw() - 15 * CHUNKS) // 6), moves=4)

    def test_a_leak_under_a_wandering_stack_shows_in_its_survivors(self):
        self.assertEqual(set(self.verdicts(10, self.wandering_stack)), {(1, 0)})
        self.assertEqual({rate for rate, _ in self.verdicts(0, self.wandering_stack)}, {0})

    def test_a_leak_shows_in_the_blocks_that_last(self):
        for noise in self.requests, self.stack:
            self.assertEqual(set(self.verdicts(10, noise)), {(1, 0)})

    def test_noise_alone_leaves_no_doubt(self):
        for noise in self.requests, self.stack:
            self.assertEqual(set(self.verdicts(0, noise)), {(0, 0)})


class Garbage(harness.Test):
    LUA = 4

    def test_garbage_that_is_collected_less_and_less_often_is_not_growing_and_hides_no_leak(self):
        writer, garbage = TraceWriter(self.trace), []
        writer.add_source(self.LUA, "lua")
        clean, leaky = (writer.bucket(["main", name], 1000, self.LUA) for name in ("clean", "leaky"))
        for chunk in range(CHUNKS):
            garbage += [(chunk, bucket, writer.allocate(bucket, 100)) for bucket in (clean, leaky)]
            writer.allocate(leaky, 100)
            while garbage[0][0] < chunk * 5 // 6:
                writer.free(*garbage.pop(0)[1:], 100)
            writer.end_chunk(metrics=[(RSS, 8 * MIB + 140000 * chunk)])
        self.assertEqual(growing(report(writer.finish(), "--source=lua")), ["leaky"])

    def test_a_stock_servers_pool_must_outgrow_what_garbage_may_hold(self):
        for size, expected in (1000, []), (10000, ["pool_grow"]):
            writer = TraceWriter(self.trace, module="/usr/sbin/server")
            bucket = writer.bucket(["main", "pool_grow"], size)
            for chunk in range(CHUNKS):
                writer.allocate(bucket, 1)
                writer.end_chunk(metrics=[(COLLECTIONS, chunk), (RSS, 8 * MIB + size * chunk)])
            self.assertEqual(growing(report(writer.finish())), expected)


class Load(harness.Test):
    def growing_under(self, requests_at):
        """Each request leaks, and the first 500 fill a cache."""
        writer, served = TraceWriter(self.trace), 0
        leak, cache, scratch = (writer.bucket(["main", name], 1000) for name in ("leak", "cache", "scratch"))
        for chunk in range(CHUNKS):
            if requests := requests_at(chunk):
                writer.allocate(leak, requests)
                writer.allocate(cache, max(0, min(requests, 500 - served)))
                writer.free(scratch, writer.allocate(scratch, 20 * requests), 20 * requests)
            served += requests
            writer.end_chunk()
        return growing(report(writer.finish()))

    def test_a_leak_is_growing_however_the_load_varies(self):
        loads = {"ends": lambda chunk: 50 * (chunk < 30), "fades": lambda chunk: 80 - chunk * 5 // 4,
                 "pauses": lambda chunk: 50 * (chunk % 30 < 18), "starts late": lambda chunk: 50 * (chunk > 25)}
        self.assertEqual({name: self.growing_under(load) for name, load in loads.items()}, dict.fromkeys(loads, ["leak"]))


class Workers(harness.Test):
    def worker(self, first_chunk, chunks, blocks_at, reason=EXITED):
        """It frees all as it exits."""
        writer = TraceWriter(self.folder / f"{len(list(self.folder.iterdir()))}.zst", start_us=10 ** 15 + 250000 * first_chunk)
        buckets, held = {name: writer.bucket(["main", name], 10000) for name in blocks_at(0)}, []
        for chunk in range(chunks):
            for name, bucket in buckets.items():
                if gain := blocks_at(chunk + 1)[name] - blocks_at(chunk)[name]:
                    held.append((bucket, writer.allocate(bucket, gain), gain))
            writer.end_chunk()
        for blocks in held * (reason == EXITED):
            writer.free(*blocks)
        writer.end_chunk()
        return writer.finish(reason)

    def recycled(self, leak_per_chunk):
        def blocks_at(chunk):
            return {"start_up": 100 * (chunk > 0), "warm_up": 20 * min(chunk, 8), "leak": leak_per_chunk * chunk}

        # The last worker is still warming up.
        return report(self.worker(0, 110, lambda chunk: {}, DETACHED),
                      *(self.worker(1 + 25 * number, 24, blocks_at) for number in range(4)),
                      self.worker(102, 8, blocks_at, DETACHED))

    def test_recycled_workers_are_each_judged_on_their_own_clock(self):
        summary = self.recycled(2)
        self.assertEqual(growing(summary), ["leak"])
        self.assertAlmostEqual(summary["sites"][0]["growth_bytes_per_s"] / 80000, 1, delta=0.15)
        self.assertEqual(growing(self.recycled(0)), [])

    def test_workers_that_are_still_starting_are_not_growing(self):
        workers = [self.worker(40, 20, lambda chunk: {"load_code": 50 * chunk}, DETACHED) for _ in range(4)]
        self.assertEqual(growing(report(self.worker(0, 60, lambda chunk: {}, DETACHED), *workers)), [])

    def test_one_leaking_worker_among_many_is_found(self):
        workers = [self.worker(0, 40, lambda chunk: {"handle": chunk * (number == 3) + (chunk > 0)}, DETACHED)
                   for number in range(8)]
        self.assertEqual(growing(report(*workers)), ["handle"])

    def test_workers_that_each_hold_a_little_are_not_growing_as_they_add_up(self):
        workers = [self.worker(4 * number, 60 - 4 * number, lambda chunk: {"start_up": 100 * (chunk > 0)}, DETACHED)
                   for number in range(14)]
        self.assertEqual(growing(report(*workers)), [])


class SampledWorkers(harness.Test):
    """Each of 16 workers gains about three samples, which is too few to judge it alone."""
    INTERVAL = MIB // 2

    def merged(self, seed, chance_at, rss_per_chunk):
        chance, traces = random.Random(seed), []
        for number in range(16):
            writer = TraceWriter(self.folder / f"{number}.zst", sample_interval=self.INTERVAL)
            bucket = writer.bucket(["main", "handle"], self.INTERVAL)
            for chunk in range(CHUNKS):
                if chance.random() < chance_at(chunk):
                    writer.allocate(bucket, 1)
                writer.end_chunk(metrics=[(RSS, 8 * MIB + int(rss_per_chunk * chunk))])
            traces.append(writer.finish())
        return report(*traces)["sites"][0]

    def test_their_sum_is_growing(self):
        for seed in range(5):
            site = self.merged(seed, lambda chunk: 0.05, 0.05 * self.INTERVAL)
            self.assertAlmostEqual(site["growth_bytes_per_s"] / (16 * 4 * 0.05 * self.INTERVAL), 1, delta=0.4)

    def test_one_that_grows_beside_others_that_hold_as_much_leaves_a_doubt(self):
        traces = []
        for number in range(3):
            writer = TraceWriter(self.folder / f"{number}.zst", sample_interval=self.INTERVAL)
            bucket = writer.bucket(["main", "handle"], self.INTERVAL)
            first = writer.allocate(bucket, 12 if number else 1)
            for chunk in range(CHUNKS):
                # The sum is level.
                if number and chunk % 10 == 9:
                    writer.free(bucket, first, 1)
                elif not number and chunk % 5 == 4:
                    writer.allocate(bucket, 1)
                writer.end_chunk(metrics=[(RSS, 8 * MIB + self.INTERVAL * chunk // 5)])
            traces.append(writer.finish())
        site = report(*traces)["sites"][0]
        self.assertEqual((site["trend"], round(site["record_for_s"])), ("levelled", 60))

    def test_their_warm_ups_are_not(self):
        for seed in range(5):
            self.assertEqual(self.merged(seed, lambda chunk: 0.2 * (chunk < 15), 0.05 * self.INTERVAL)["trend"], "levelled")

    def test_a_rise_that_ends_in_the_long_lived_is_a_warm_up(self):
        def worker(number, lives, leaks):
            writer = TraceWriter(self.folder / f"{number}.zst", sample_interval=self.INTERVAL)
            bucket = writer.bucket(["main", "handle"], self.INTERVAL)
            held = []
            for chunk in range(lives * CHUNKS):
                if chunk % 16 == number % 16:
                    if len(held) == 6 and not leaks:
                        writer.free(bucket, held.pop(0), 1)
                    held.append(writer.allocate(bucket, 1))
                writer.end_chunk(metrics=[(RSS, 8 * MIB + self.INTERVAL * len(held))])
            return writer.finish()

        for leaks in False, True:
            site = report(*(worker(number, 1 if number < 16 else 6, leaks) for number in range(18)))["sites"][0]
            self.assertEqual((site["trend"] == "growing", bool(site.get("record_for_s"))), (leaks, False))

    def test_a_sum_that_the_rss_does_not_follow_replaces_older_blocks(self):
        for seed in range(5):
            site = self.merged(seed, lambda chunk: 0.05, 0)
            self.assertEqual((site["trend"], site["replaces_older_blocks"]), ("levelled", True))


class FullCache(harness.Test):
    def test_a_cache_that_was_full_before_the_attach_is_not_growing(self):
        target = self.start(program("programs/full_cache.c"))
        memattach = self.attach(target.pid)
        for step in range(1, 13):
            target.work()
            wait_until(lambda: harness.cost_under(harness.folded(self.trace), "leak") == 100 * step, "the step is in the trace")
        memattach.detach()
        self.assertEqual(growing(report(self.trace)), ["leak"])
        self.assertRegex(output_of("memreport", self.trace), r"(?s)as in a full cache.* record for .*replacing older blocks")


class Headlines(harness.Test):
    def site_of(self, *frames):
        writer = TraceWriter(self.trace)
        writer.allocate(writer.bucket([(name, file, 7, SCRIPT) for name, file in frames], 100), 1)
        writer.end_chunk()
        writer.finish()
        return report(self.trace)["sites"][0]

    def test_the_users_line_stands_above_the_librarys(self):
        for library in ("/usr/lib/python3.11/json/decoder.py", "/srv/venv/lib/python3.12/site-packages/flask/app.py",
                        "/var/lib/gems/3.1.0/gems/rack-3.0.8/lib/rack/utils.rb", "/usr/lib/ruby/3.1.0/json/common.rb",
                        "/usr/share/lua/5.1/resty/lrucache.lua", "/usr/local/openresty/lualib/resty/core/regex.lua"):
            site = self.site_of(("serve", library), ("handle", "/srv/app/lib/views"), ("load", library), ("decode", library))
            self.assertEqual((site["site"]["function"], site["library"]["function"]), ("handle", "decode"))
            self.assertRegex(output_of("memreport", self.trace),
                             rf"at handle +/srv/app/lib/views:7\n +in decode +{re.escape(library)}:7\n +from serve")

    def test_a_servers_own_blocks_are_not_charged_to_its_launcher(self):
        site = self.site_of(("<module>", "/srv/venv/bin/gunicorn"),
                            ("accept", "/srv/venv/lib/python3.12/site-packages/gunicorn/sync.py"),
                            ("wrap", "/usr/lib/python3.12/socket.py"))
        self.assertEqual(site["site"]["function"], "accept")

    def test_import_machinery_folds_into_one_line(self):
        machinery = [(name, "<frozen importlib._bootstrap>") for name in ("_find_and_load", "_load_unlocked", "exec_module")]
        self.site_of(("start", "/srv/app.py"), *machinery, ("<module>", "/srv/tables.py"))
        self.assertRegex(output_of("memreport", self.trace), r"at <module> .*\n +from \(3 frames of import machinery\)\n +start ")
        self.assertEqual(len(re.findall("_load|exec_module", output_of("memreport", "--tree", self.trace))), 1)

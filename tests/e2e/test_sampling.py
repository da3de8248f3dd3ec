"""--sample: estimates without bias, within their stated errors, and frees that are matched exactly."""
import os
import statistics

import harness
from harness import cost_under, folded, output_of, program, report

LEAKED = 100_000_000
LEAKS = [f"leak_{kind}" for kind in ("small", "large", "huge", "aligned", "from_nothing", "resized", "on_thread")]


def seeded(seed):
    return {"env": dict(os.environ, MEMATTACH_SAMPLE_SEED=str(seed))}


class Sampling(harness.Test):
    def sample(self, binary, seed, option="--sample"):
        """Each leak's estimate and its stated error."""
        if seed % 2:
            target = self.start(binary)
            memattach = self.attach(target.pid, option, **seeded(seed))
            target.work()
            memattach.detach()
        else:
            target = self.record(binary, options=[option], **seeded(seed))
            target.work()
        target.finish()
        stacks = folded(self.trace)
        self.assertEqual((cost_under(stacks, "churn"), cost_under(stacks, "fail_to_resize")), (0, 0))
        sites = {site["site"]["function"]: site for site in report(self.trace, "--reverse")["sites"]}
        return [(sites[name]["leaked_bytes"], sites[name]["leaked_bytes_error"]) for name in LEAKS]

    def check_estimates(self, binary, seeds):
        runs = [self.sample(binary, seed) for seed in range(seeds)]
        for name, estimates in zip(LEAKS, zip(*runs)):
            error_of_mean = statistics.mean(error for _, error in estimates) / seeds ** 0.5
            self.assertAlmostEqual(statistics.mean(size for size, _ in estimates), LEAKED, delta=2 * error_of_mean + 8, msg=name)
        every = [estimate for run in runs for estimate in run]
        self.assertGreater(sum(abs(size - LEAKED) <= error + 8 for size, error in every), 0.85 * len(every))
        self.assertLess(max(error for _, error in every), 0.2 * LEAKED)

    def test_no_size_and_no_function_is_favoured(self):
        self.check_estimates(program("programs/sized_leaks.c"), 16)

    def test_with_another_allocator(self):
        self.check_estimates(program("programs/sized_leaks.c", "gcc -O2 -g -pthread -ljemalloc"), 4)

    def test_with_an_allocator_whose_functions_call_one_another(self):
        self.check_estimates(program("programs/sized_leaks.c", "gcc -O2 -g -pthread -lmimalloc"), 4)

    def test_a_second_libc_keeps_its_own_heap(self):
        target = self.start(program("programs/second_libc.c"))
        self.attach_for_its_work(target, options=["--sample=1"])
        self.assert_leaked("leak_in_second_libc", 100 * 5000)

    def test_more_samples_than_the_filter_holds(self):
        for size, error in self.sample(program("programs/sized_leaks.c"), 0, "--sample=64"):
            self.assertAlmostEqual(size, LEAKED, delta=2 * error + 8)

    def test_reports_say_that_they_estimate(self):
        self.sample(program("programs/sized_leaks.c"), 0)
        text = output_of("memreport", self.trace, env=harness.small_environment())
        self.assertIn("the figures are estimates, from one sample in 512 KiB", text)
        self.assertRegex(text, r"leaked +\d+ MiB  \+/- [\d.]+ MiB in")
        self.assertRegex(text, r"1\. [\d.]+ MiB \+/- ")
        self.assertNotIn("estimates", output_of("memreport", "--source=mmap", self.trace))
        self.assertAlmostEqual(report(self.trace, "--focus=leak_small")["totals"]["allocations"], 1e6, delta=3e5)
        self.assert_refused(["memreport", "--cost=temporary", self.trace], "needs every block", 2)
        self.assert_refused(["memattach", "run", "--sample", "--find-leaks", "true"], "needs every block")
        self.assert_refused(["memattach", "run", "--sample=0", "true"], "from 1 to 1G")

    def test_a_pool_with_resets(self):
        spec = "arena: alloc=arena_take(pool,size) free=arena_drop(pool,ptr) reset=arena_reset(pool)"
        target = self.record(program("programs/arena.c"), options=["--sample=200", "--pool", spec], **seeded(1))
        target.work()
        target.finish()
        stacks = folded(self.trace, "leaked", "--source=arena")
        self.assertEqual(cost_under(stacks, "clean_by_reset") + cost_under(stacks, "clean_by_drop"), 0)
        self.assertAlmostEqual(cost_under(stacks, "leak_in_session"), 48000, delta=9000)

    def test_script_sources(self):
        harness.need("lua5.4", "/usr/bin/python3")
        for source, argv in (
                ("lua", ["lua5.4", "-e", "t = {} for i = 1, 1e5 do t[i] = ('x'):rep(200) .. i end os.exit(0)"]),
                ("python", ["/usr/bin/python3", "-c", "import os\nt = ['x' * 200 + str(i) for i in range(10**5)]\nos._exit(0)"])):
            totals = []
            for options in [], ["--sample=16K"]:
                output_of("memattach", "run", "-o", self.trace, *options, *argv, **seeded(1))
                totals.append(report(self.trace, f"--source={source}")["totals"])
            for cost in "leaked_bytes", "allocated_bytes":
                self.assertAlmostEqual(totals[1][cost], totals[0][cost], delta=2 * totals[1][f"{cost}_error"], msg=source)

"""The first growing site of real services under load: the planted line, and none in a healthy twin. And the first
holder in a snapshot: the planted one.

tests/services/run tries every leak of every service."""
from concurrent.futures import ThreadPoolExecutor

import harness
import services
from browser import BrowserTest
from services import Trial


class Services(BrowserTest):
    def check(self, service, exact_leak, sampled_leak, held_leak):
        """The service with `held_leak` also gets a snapshot, once its recording has ended."""
        trials = [Trial(service, leak, is_sampled)
                  for leak, is_sampled in (("", False), ("", True), (exact_leak, False), (sampled_leak, True))]
        with ThreadPoolExecutor(len(trials)) as pool:
            recordings = list(pool.map(lambda trial: trial.record(with_snapshot=trial.leak == held_leak), trials))
        for trial, traces in zip(trials, recordings):
            with self.subTest(trial.name):
                if trial.leak == held_leak:
                    self.assertEqual(trial.holder_problem(traces.pop()), "")
                # Samples and a machine's load are random, so a verdict may err. It must not do so twice.
                if problem := trial.problem(traces):
                    print(f"{trial.name} is recorded again, for twice as long: {problem}")
                    traces = trial.record(2)
                    self.assertEqual(trial.problem(traces), "", harness.output_of("memreport", *traces))
                self.page = self.folder / f"{trial.name}.html"
                self.browse("firstGrowingSite", *traces)

    def test_flask_with_threads(self):
        self.check(services.Flask, "slow", "closure", held_leak="closure")

    def test_flask_with_recycled_workers(self):
        self.check(services.RecycledFlask, "buffer", "dict", held_leak="dict")

    def test_sinatra(self):
        self.check(services.Sinatra, "array", "hash", held_leak="array")

    def test_nginx_with_luajit(self):
        self.check(services.Nginx, "table", "string", held_leak="table")

    def test_redis_at_maxmemory(self):
        self.check(services.Redis, "counted", "malloc", held_leak="counted")

    def test_postgres(self):
        self.check(services.Postgres, "slow", "chunk", held_leak="slow")

    def test_threaded_cpp_server(self):
        self.check(services.Cpp, "vector", "cycle", held_leak="vector")

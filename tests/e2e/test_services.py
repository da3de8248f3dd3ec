"""The first growing site of real services under load: the planted line, and none in a healthy twin.

tests/services/run tries every leak of every service."""
from concurrent.futures import ThreadPoolExecutor

import harness
import services
from browser import BrowserTest
from services import Trial


class Services(BrowserTest):
    def check(self, service, exact_leak, sampled_leak):
        trials = [Trial(service, leak, is_sampled)
                  for leak, is_sampled in (("", False), ("", True), (exact_leak, False), (sampled_leak, True))]
        with ThreadPoolExecutor(len(trials)) as pool:
            recordings = list(pool.map(Trial.record, trials))
        for trial, traces in zip(trials, recordings):
            with self.subTest(trial.name):
                # Samples and a machine's load are random, so a verdict may err. It must not do so twice.
                if problem := trial.problem(traces):
                    print(f"{trial.name} is recorded again, for twice as long: {problem}")
                    traces = trial.record(2)
                    self.assertEqual(trial.problem(traces), "", harness.output_of("memreport", *traces))
                self.page = self.folder / f"{trial.name}.html"
                self.browse("firstGrowingSite", *traces)

    def test_flask_with_threads(self):
        self.check(services.Flask, "slow", "closure")

    def test_flask_with_recycled_workers(self):
        self.check(services.RecycledFlask, "buffer", "dict")

    def test_sinatra(self):
        self.check(services.Sinatra, "array", "hash")

    def test_nginx_with_luajit(self):
        self.check(services.Nginx, "table", "string")

    def test_redis_at_maxmemory(self):
        self.check(services.Redis, "counted", "malloc")

    def test_postgres(self):
        self.check(services.Postgres, "slow", "chunk")

    def test_threaded_cpp_server(self):
        self.check(services.Cpp, "vector", "cycle")

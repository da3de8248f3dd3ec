"""Disturbs one workload until it has had its share of attaches, and counts what happened."""
import collections
import contextlib
import os
import random
import re
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from disturbances import Disturber, Refused

# Each step's weight, and the columns of the table in which it counts.
STEPS = {
    "attach": (84, ["attaches"]),
    "leak_scan": (3, ["attaches", "leak scans"]),
    "snapshot": (2, ["snapshots"]),
    "paused_snapshot": (1, ["snapshots"]),
    "killed_attach": (6, ["kills"]),
    "killed_detach": (4, ["kills"]),
}
# How many steps a program lives for. Short lives bring first attaches, and long ones show growth.
LIFETIMES = (1, 1, 1, 5, 20, 150)
PAUSE_BETWEEN_REQUESTS_S = 0.03
MOST_DIFFERENCES = 5
MOST_REFUSALS = 20
PROGRESS_INTERVAL_S = 60


def footprint(pid):
    mappings = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return {"descriptors": len(os.listdir(f"/proc/{pid}/fd")), "mappings": len(mappings),
            "mappings of memattach's": sum("memattach" in line.rpartition("/")[2] for line in mappings)}


class Soak:
    def __init__(self, name, workload_class, seed, interrupted):
        self.name, self.workload_class, self.interrupted = name, workload_class, interrupted
        self.random = random.Random(f"{seed} {name}")
        self.counts, self.refusals = collections.Counter(), collections.Counter()
        self.latest_steps = collections.deque(maxlen=8)

    def fork_random(self):
        """For a user whose number of draws depends on timing."""
        return random.Random(self.random.random())

    @contextlib.contextmanager
    def under_load(self, workload):
        stop = threading.Event()

        def ask():
            while not stop.is_set():
                workload.request()
                self.counts["answers"] += 1
                stop.wait(workload.random.uniform(0, PAUSE_BETWEEN_REQUESTS_S))

        with ThreadPoolExecutor(1) as pool:
            load = pool.submit(ask)
            try:
                yield load
            finally:
                stop.set()
                load.result()

    def take_step(self, disturber, step):
        self.latest_steps.append(f"{step} of {disturber.pid}")
        try:
            getattr(disturber, step)()
        except Refused as refusal:
            self.counts["snapshots refused" if "snapshot" in step else "refusals"] += 1
            last_line = str(refusal).strip().rpartition("memattach: ")[2]
            self.refusals[f"{step}: {re.sub(r'[0-9][0-9a-fx.]*', 'N', last_line)}"] += 1
        else:
            self.counts.update(STEPS[step][1])

    def disturb(self, workload, step_count):
        main, *others = (Disturber(pid, self.fork_random()) for pid in workload.processes())
        choices = self.fork_random()
        steps = choices.choices(list(STEPS), [weight for weight, _ in STEPS.values()], k=step_count - 1)
        with self.under_load(workload):
            self.take_step(main, "attach")
        if not steps:
            return
        before = footprint(main.pid)
        with self.under_load(workload) as load:
            for step in steps[:-1]:
                if load.done() or self.interrupted.is_set():
                    break
                self.take_step(choices.choice(others) if others and choices.random() < 0.25 else main, step)
            # This one also removes what a killed memattach has left.
            self.take_step(main, "attach")
        for what, count in footprint(main.pid).items():
            assert count <= before[what] + workload.OWN_GROWTH.get(what, 0), f"its {what} grew from {before[what]} to {count}"

    def run_once(self, step_count):
        self.counts["starts"] += 1
        self.latest_steps.clear()
        try:
            with self.workload_class(self.fork_random()) as workload:
                self.disturb(workload, step_count)
                workload.finish()
        except Exception:
            self.counts["differences"] += 1
            print(f"DIFFERENCE in {self.name}, start {self.counts['starts']}, after {', '.join(self.latest_steps)}\n"
                  f"{traceback.format_exc()}", flush=True)

    def gives_up(self):
        refused_mostly = self.counts["refusals"] > MOST_REFUSALS + self.counts["attaches"]
        return self.counts["differences"] >= MOST_DIFFERENCES or refused_mostly or self.interrupted.is_set()

    def run(self, attaches):
        last_progress = time.monotonic()
        while self.counts["attaches"] < attaches and not self.gives_up():
            self.run_once(min(self.random.choice(LIFETIMES), attaches - self.counts["attaches"]))
            if time.monotonic() > last_progress + PROGRESS_INTERVAL_S:
                last_progress = time.monotonic()
                print(f"{self.name}: {self.counts['attaches']} of {attaches} attaches", flush=True)

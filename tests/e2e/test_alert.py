"""The alert rule, run by promtool on the series that each kind of service gives."""
import json
import math

import harness
from harness import TOP, output_of

RULES = TOP / "share/data/prometheus/memattach.rules.yml"
MIB = 1 << 20
STEP_MIN, LAST_MIN = 5, 12 * 60


def leak(minutes):
    return minutes * MIB / 10


def warm_up(minutes):
    return min(minutes, 90) * 10 * MIB


def fading(minutes):
    return 500 * MIB * (1 - math.exp(-minutes / 60))


def uneven_leak(minutes):
    return leak(minutes) + 4 * MIB * math.sin(minutes / 45)


def late(curve):
    return lambda minutes: curve(max(minutes - 240, 0))


def never(minutes):
    return 0


# A site's growth, the RSS's growth, and the restarts by cause, over time.
LEAKING = {
    "leak": (leak, leak, {}),
    "leak after a warm-up": (leak, lambda minutes: leak(minutes) + warm_up(minutes), {}),
    "uneven leak": (uneven_leak, uneven_leak, {}),
    "killed again and again": (leak, leak, {"oom_kill": lambda minutes: minutes // 10}),
    "restarted once": (leak, leak, {"exit": lambda minutes: minutes > 100}),
    "server restarted": (lambda minutes: leak(minutes % 100), lambda minutes: leak(minutes % 100), {}),
}
HEALTHY = {
    "twin": (lambda minutes: 3 * MIB * math.log(1 + minutes), lambda minutes: 9 * MIB * math.log(1 + minutes), {}),
    "warm-up": (warm_up, warm_up, {}),
    "fading warm-up": (fading, fading, {}),
    "late warm-up": (late(warm_up), late(warm_up), {}),
    "late fading warm-up": (late(fading), late(fading), {}),
    "full cache": (lambda minutes: 900 * MIB, lambda minutes: 900 * MIB, {}),
    "full cache from before the watch": (lambda minutes: minutes * MIB, lambda minutes: 900 * MIB + leak(minutes) / 10, {}),
    "warms up after each crash": (leak, leak, {"signal": lambda minutes: minutes // 30}),
    "trickle": (lambda minutes: leak(minutes) / 10, leak, {}),
}


def series(name, labels, curve):
    return {"series": f"memattach_{name}{{{labels}}}",
            "values": " ".join(str(int(curve(minutes))) for minutes in range(0, LAST_MIN + 1, STEP_MIN))}


class Alert(harness.Test):
    def test_it_fires_for_leaks_and_nothing_else(self):
        harness.need("promtool")
        self.assertIn("SUCCESS: 1 rules found", output_of("promtool", "check", "rules", RULES))
        inputs = []
        for name, (site, rss, restarts) in (LEAKING | HEALTHY).items():
            target = f'job="shop",instance="{name}"'
            inputs += [series("site_growth_bytes_total", f'{target},site="add (cart.c:7)"', site),
                       series("site_growth_bytes_total", f'{target},site="[other sites]"', never),
                       series("resident_growth_bytes_total", target, rss),
                       *(series("restarts_total", f'{target},cause="{cause}"', restarts.get(cause, never))
                         for cause in ("exit", "signal", "oom_kill"))]
        firing = 'ALERTS{alertname="MemattachSteadyGrowth",alertstate="firing"}'
        # At first, a leak that slows down cannot be told from a warm-up.
        checks = [{"expr": f"max by (instance, site) ({expression})", "eval_time": f"{minutes}m",
                   "exp_samples": [{"labels": f'{{instance="{name}",site="add (cart.c:7)"}}', "value": 1} for name in names]}
                  for expression, minutes, names in ((firing, 240, LEAKING.keys() - {"uneven leak"}), (firing, LAST_MIN, LEAKING),
                                                     (f"max_over_time({firing}[1d])", LAST_MIN, LEAKING))]
        (self.folder / "test.json").write_text(json.dumps({
            "rule_files": [str(RULES)], "evaluation_interval": f"{STEP_MIN}m",
            "tests": [{"interval": f"{STEP_MIN}m", "input_series": inputs, "promql_expr_test": checks}]}))
        self.assertIn("SUCCESS", output_of("promtool", "test", "rules", self.folder / "test.json"))

"""`make bench`: times whole processes, ours and the peers', and prints medians, ratios and failed requests."""

import argparse

from plugins.module_utils._text import format_table

from . import cycles, drains, fleets, peers, scale, stateful


def main():
    suites = [*drains.BENCHMARKS, "window", "start", "cycles", "stateful", "scale"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"any of {', '.join(suites)}; by default all")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", nargs="+", help="time only these contenders")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(suites):
        parser.error(f"no such suite: {', '.join(unknown)}")
    peers.install_collections()
    for suite in options.suites or suites:
        if suite == "scale":
            for title, rows in scale.measure(options.runs):
                print(f"\n{title}\n{format_table(scale.HEADER, rows)}", flush=True)
        elif suite == "window":
            rows = fleets.measure_window(options.runs)
            print(f"\n30 hosts, 10 at once, seconds\n{format_table(fleets.WINDOW_HEADER, list(rows))}", flush=True)
        elif suite == "start":
            rows = fleets.measure_start(options.runs)
            print(f"\nLarge inventories\n{format_table(fleets.START_HEADER, list(rows))}", flush=True)
        elif suite == "stateful":
            rows = list(stateful.measure(options.runs, options.only))
            print(f"\n{stateful.TITLE}\n{format_table(stateful.HEADER, rows)}", flush=True)
        elif suite == "cycles":
            print(f"\nEmpty nodes\n{format_table(cycles.HEADER, sorted(cycles.measure(options.runs)))}", flush=True)
        else:
            benchmark = drains.BENCHMARKS[suite]
            rows = drains.measure(benchmark, options.runs, options.only)
            print(
                f"\n{benchmark.title}\n{format_table(drains.HEADER, rows)}",
                flush=True,
            )


if __name__ == "__main__":
    main()

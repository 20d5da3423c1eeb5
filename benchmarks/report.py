"""`python -m benchmarks.report` writes results.json into the docs' tables and plot."""

import json
import re
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

RESULTS = Path(__file__).with_name("results.json")
PLOTTED = "cpu, float32", "cpu, bfloat16 autocast"
DOCS = Path(__file__).parents[1] / "docs"


def grouped(results):
    groups = defaultdict(list)
    for case in results["cases"].values():
        if case["suite"] != "interfaces":
            groups[f"{case['suite']}, {case['setting']}, {case['dtype']}"].append(case)
    return groups


def speedup(case, name):
    return case["seconds"][name] / case["seconds"]["fused"]


def lead(case, ours="fused"):
    """Over the best peer that can train: eager, compile or, for a loss, chunked compile."""
    seconds = case["seconds"]
    peers = (seconds.get(name) for name in ("eager", "torch.compile", "chunked compile"))
    return min(filter(None, peers)) / seconds[ours]


def markdown(rows):
    rows = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def table(cases):
    others = [name for name in cases[0]["seconds"] if name != "fused"]
    rows = [[cases[0]["axes"], "fused, µs", "of ceiling", *others, "MB: fused, eager, compile"]]
    for case in cases:
        time, memory = case["seconds"]["fused"], case["extra_bytes"]
        rows.append(
            [
                ", ".join(map(str, case["size"])) + (" (drawn)" if case.get("drawn") else ""),
                f"{time * 1e6:,.0f}",
                f"{case['ceiling'] / time:.0%}",
                *(f"{speedup(case, name):.2f}×" for name in others),
                ", ".join(
                    f"{memory[name] / 1e6:.{int(memory[name] < 1e7)}f}"
                    for name in ("fused", "eager", "torch.compile")
                ),
            ]
        )
    summaries = []
    for label, drawn in ("listed", False), ("drawn", True):
        if chosen := [case for case in cases if case.get("drawn") is drawn]:
            means = [geometric_mean(speedup(case, name) for case in chosen) for name in others]
            rows.append([f"geometric mean, {label}", "", "", *(f"{x:.2f}×" for x in means), ""])
            best = map(lead, chosen)
            summaries.append(f"{geometric_mean(best):.2f}× on the {label} shapes")
    note = f"\n\nAgainst the best PyTorch peer: {', '.join(summaries)}." if summaries else ""
    return markdown(rows) + note


def summary_table(results):
    """Each race's lead over the best peer, over all its shapes."""
    races = defaultdict(list)
    for cases in grouped(results).values():
        suite = cases[0]["suite"].partition(",")[0]
        name = "the losses" if suite in ("margin_loss", "whole head") else suite
        races[name, f"{cases[0]['setting']}, {cases[0]['dtype']}"] += cases
    rows = [["", "setting", "cases", "geometric mean", "listed shapes", "drawn shapes", "lowest"]]
    for names, cases in races.items():
        groups = cases, *([x for x in cases if x["drawn"] is drawn] for drawn in (False, True))
        means = (f"{geometric_mean(map(lead, group)):.2f}×" if group else "" for group in groups)
        rows.append([*names, str(len(cases)), *means, f"{min(map(lead, cases)):.2f}×"])
    return markdown(rows)


def interface_table(cases):
    """The worst comes first."""
    by_name, settings = defaultdict(dict), list(dict.fromkeys(case["setting"] for case in cases))
    for case in cases:
        by_name[case["name"]][case["setting"]] = case

    def cell(case):
        leads = speedup(case, "eager"), lead(case), lead(case, "fused, compiled")
        return ", ".join(f"{x:.2f}×" for x in leads)

    rows = [["", "µs", "of ceiling", *settings]]
    for name, runs in sorted(by_name.items(), key=lambda item: min(map(lead, item[1].values()))):
        first = next(iter(runs.values()))
        time = first["seconds"]["fused"]
        cells = (cell(runs[x]) if x in runs else "" for x in settings)
        rows.append([name, f"{time * 1e6:,.0f}", f"{first['ceiling'] / time:.0%}", *cells])
    shapes = " and ".join(dict.fromkeys(str(tuple(case["size"])) for case in cases))
    return f"{markdown(rows)}\n\nThe shapes ({cases[0]['axes']}) were {shapes}."


def command_table(results):
    """The one that is furthest from its floor comes first."""
    rows = [["command", "usual size", "s", "MB", "of floor", "ten times: s", "MB", "of floor"]]

    def share(run):
        return run["floor"] / run["seconds"] if run["floor"] else 1

    for result in sorted(results, key=lambda result: min(map(share, result["runs"]))):
        row = [f"`{result['command']}`", result["size"]]
        for run in result["runs"]:
            reached = f"{share(run):.0%}" if run["floor"] else ""
            row += [f"{run['seconds']:.2f}", f"{run['bytes'] / 1e6:,.0f}", reached]
        rows.append(row + [""] * (len(rows[0]) - len(row)))
    return markdown(rows)


def tables(results):
    found = {title: table(cases) for title, cases in grouped(results).items()}
    if found:
        found["summary"] = summary_table(results)
    if cases := [case for case in results["cases"].values() if case["suite"] == "interfaces"]:
        found["interfaces"] = interface_table(cases)
    if results["commands"]:
        found["commands"] = command_table(results["commands"].values())
    return found


def write_section(page, name, text):
    """Replaces what stands between <!-- name --> and <!-- end --> in a page of the docs."""
    pattern = rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)"
    page.write_text(
        re.sub(pattern, lambda _: f"{text}\n", page.read_text(), count=1, flags=re.DOTALL)
    )


def plot(results, path):
    from matplotlib.figure import Figure

    groups = {
        title.replace(", cpu", "\ncpu"): cases
        for title, cases in grouped(results).items()
        if title.endswith(PLOTTED) and not title.startswith("small head")
    }
    figure = Figure(figsize=(11, 3.2 * -(-len(groups) // 2)), layout="constrained")
    for axes, (title, cases) in zip(
        figure.subplots(-(-len(groups) // 2), 2).flat, groups.items(), strict=False
    ):
        cases = [case for case in cases if not case.get("drawn")]
        for offset, name in (-0.2, "eager"), (0.2, "torch.compile"):
            places = [i + offset for i in range(len(cases))]
            axes.barh(places, [speedup(case, name) for case in cases], 0.4, label=f"over {name}")
        axes.set_yticks(range(len(cases)), [", ".join(map(str, case["size"])) for case in cases])
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_title(title, fontsize=10)
        axes.set(xlabel="speed-up", ylabel=cases[0]["axes"])
        axes.invert_yaxis()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    results = json.loads(RESULTS.read_text())
    machines = [
        f"- **{setting}**: {machine['name']}; "
        + ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
        + ". Peak GFLOP/s: "
        + ", ".join(f"{rate:,} in {dtype[6:]}" for dtype, rate in machine["peak_gflops"].items())
        + "."
        for setting, machine in results["machines"].items()
    ]
    found = tables(results)
    sections = {name: found.pop(name) for name in ("summary", "interfaces", "commands")}
    sections["operators"] = "\n\n".join(f"### {title}\n\n{text}" for title, text in found.items())
    for name, text in (sections | {"machines": "\n".join(machines)}).items():
        write_section(DOCS / "performance.md", name, text)
    plot(results, DOCS / "speedups.png")

"""`python -m benchmarks.report` writes results.json into the docs' tables and plot."""

import json
import re
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

RESULTS = Path(__file__).with_name("results.json")
ROOT = Path(__file__).parents[1]
PEERS = "eager", "torch.compile", "chunked compile"  # those that can train
PRECISIONS = "float32", "bfloat16"
# The training steps that the README's table and the plot show: a suite and a size.
HEADLINES = {
    "`margin_loss`, 10,000 classes": ("margin_loss", [256, 512, 10_000]),
    "`margin_loss`, 100,000 classes": ("margin_loss", [512, 512, 100_000]),
    "The whole head, 100,000 classes": ("whole head", [128, 4, 512, 100_000]),
    "`subspace_fuse`, 64 samples of width 128": ("subspace_fuse", [64, 4, 128, 4]),
    "`subspace_fuse`, 256 samples of width 512": ("subspace_fuse", [256, 4, 512, 4]),
}


def markdown(rows):
    rows = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def grouped(results):
    groups = defaultdict(list)
    for case in results["cases"].values():
        if case["suite"] != "interfaces":
            groups[f"{case['suite']}, {case['setting']}, {case['dtype']}"].append(case)
    return groups


def speedup(case, name):
    return case["seconds"][name] / case["seconds"]["fused"]


def lead(case, ours="fused"):
    """Over the fastest of the PEERS."""
    seconds = case["seconds"]
    return min(seconds[name] for name in PEERS if name in seconds) / seconds[ours]


def times(ratios, digits=2):
    """Their geometric mean, or nothing if there are none."""
    ratios = list(ratios)
    return f"{geometric_mean(ratios):.{digits}f}×" if ratios else ""


def megabytes(size):
    return f"{size / 1e6:,.{int(size < 1e7)}f}"


def time_and_ceiling(case):
    time = case["seconds"]["fused"]
    return f"{time * 1e6:,.0f}", f"{case['ceiling'] / time:.0%}"


def race_table(cases):
    axes = cases[0]["axes"].split(", ")
    others = [name for name in cases[0]["seconds"] if name != "fused"]
    weighed = [name for name in ("fused", *PEERS) if name in cases[0]["extra_bytes"]]
    rows = [["Shape", *axes, "Fused, µs", "Of ceiling", *others, *(f"MB, {x}" for x in weighed)]]
    rows += [
        [
            "drawn" if case.get("drawn") else "listed",
            *(f"{size:,}" for size in case["size"]),
            *time_and_ceiling(case),
            *(times([speedup(case, name)]) for name in others),
            *(megabytes(case["extra_bytes"][name]) for name in weighed),
        ]
        for case in cases
    ]
    means = [times(speedup(case, name) for case in cases) for name in others]
    rows.append(["mean", *[""] * (len(axes) + 2), *means, *[""] * len(weighed)])
    return markdown(rows)


def races(results):
    """The cases of each family of operators, by its name, setting and dtype."""
    found = defaultdict(list)
    for cases in grouped(results).values():
        suite = cases[0]["suite"].partition(",")[0]
        name = "the losses" if suite in ("margin_loss", "whole head") else suite
        found[name, cases[0]["setting"], cases[0]["dtype"]] += cases
    return found


def summary_table(results):
    """Each race's lead over the best peer, over all its shapes."""
    rows = [["", "Setting", "Precision", "Cases", "Mean", "Listed", "Drawn", "Lowest"]]
    for names, cases in races(results).items():
        groups = cases, *([x for x in cases if x["drawn"] is drawn] for drawn in (False, True))
        means = (times(map(lead, group)) for group in groups)
        rows.append([*names, str(len(cases)), *means, times([min(map(lead, cases))])])
    return markdown(rows)


def interface_tables(cases):
    """One for each setting, in which the worst comes first."""
    parts = []
    for setting in dict.fromkeys(case["setting"] for case in cases):
        rows = [["", "µs", "Of ceiling", "Over eager", "Over the best", "Compiled, over the best"]]
        for case in sorted((x for x in cases if x["setting"] == setting), key=lead):
            leads = speedup(case, "eager"), lead(case), lead(case, "fused, compiled")
            rows.append([case["name"], *time_and_ceiling(case), *(times([x]) for x in leads)])
        parts.append(f"### {setting}\n\n{markdown(rows)}")
    shapes = " and ".join(dict.fromkeys(str(tuple(case["size"])) for case in cases))
    return "\n\n".join([f"The shapes ({cases[0]['axes']}) were {shapes}.", *parts])


def command_table(results):
    """The one that is furthest from its floor comes first."""
    columns = "Seconds", "MB", "Of floor"
    rows = [["Command", "Usual size", *columns, *(f"{name}, 10×" for name in columns)]]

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
    """By title, for whatever a run has measured."""
    found = {title: race_table(cases) for title, cases in grouped(results).items()}
    if found:
        found["summary"] = summary_table(results)
    if cases := [case for case in results["cases"].values() if case["suite"] == "interfaces"]:
        found["interfaces"] = interface_tables(cases)
    if results["commands"]:
        found["commands"] = command_table(results["commands"].values())
    return found


def machine_table(results):
    rows = [["Setting", "Machine", "Software", *(f"Peak GFLOP/s, {x}" for x in PRECISIONS)]]
    for setting, machine in results["machines"].items():
        software = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
        peaks = (f"{machine['peak_gflops'][f'torch.{x}']:,}" for x in PRECISIONS)
        rows.append([setting, machine["name"], software, *peaks])
    return markdown(rows)


def headline_cases(results, precision):
    """By label. In bfloat16 the losses race under autocast, and subspace_fuse without it."""
    measured = {
        (case["suite"], *case["size"]): case
        for case in results["cases"].values()
        if case["setting"] == "cpu" and case["dtype"].startswith(precision)
    }
    return {
        label: measured[f"{suite}, forward + backward", *size]
        for label, (suite, size) in HEADLINES.items()
    }


def headline_table(results):
    wide, narrow = (headline_cases(results, precision) for precision in PRECISIONS)
    rows = [["", "float32", "bfloat16", "Extra memory", "`torch.compile`'s"]]
    for label, case in wide.items():
        memory = (f"{megabytes(case['extra_bytes'][x])} MB" for x in ("fused", "torch.compile"))
        rows.append([label, times([lead(case)], 1), times([lead(narrow[label])], 1), *memory])
    return markdown(rows)


def avx2_sentence(results):
    losses = races(results)["the losses", "cpu, avx2", "float32"]
    fusions = [
        case
        for case in results["cases"].values()
        if case["setting"] == "cpu, avx2"
        and re.match("subspace_?fus.*large", case.get("name", ""), re.IGNORECASE)
    ]
    return (
        f"With both sides held to AVX2, the losses are {times(map(lead, losses), 1)} as fast as "
        f"the best of PyTorch,\nand large `subspace_fuse` calls {times(map(lead, fusions), 1)}."
    )


def sections(results):
    """The generated text of each page, by the name of its marker."""
    found = tables(results)
    full = {name: found.pop(name) for name in ("summary", "interfaces", "commands")}
    full["operators"] = "\n\n".join(f"### {title}\n\n{text}" for title, text in found.items())
    headline = headline_table(results)
    return {
        ROOT / "README.md": {"headline": headline},
        ROOT / "docs/performance.md": {"headline": headline, "avx2": avx2_sentence(results)},
        ROOT / "docs/benchmarks.md": full | {"machines": machine_table(results)},
    }


def filled(page, texts):
    """The page's text, with new text between each <!-- name --> and the next <!-- end -->."""
    content = page.read_text(encoding="utf-8")
    for name, text in texts.items():
        before, marker, rest = content.partition(f"<!-- {name} -->\n")
        if not marker:
            raise ValueError(f"{page} has no marker for {name}")
        content = f"{before}{marker}{text}\n{rest[rest.index('<!-- end -->') :]}"
    return content


def plot(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.6), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, precision in zip(panels, PRECISIONS, strict=True):
        cases = headline_cases(results, precision).values()
        bars = {
            ("eager PyTorch", "#b8c0c8"): [x["seconds"]["eager"] for x in cases],
            ("the faster torch.compile version", "#66788a"): [
                min(x["seconds"][name] for name in PEERS[1:] if name in x["seconds"]) for x in cases
            ],
            ("mlff_kernels", "#e07b1a"): [x["seconds"]["fused"] for x in cases],
        }
        for place, ((name, colour), seconds) in enumerate(bars.items()):
            speeds = [x["seconds"]["eager"] / time for x, time in zip(cases, seconds, strict=True)]
            rows = [row + 0.27 * (place - 1) for row in range(len(cases))]
            drawn = axes.barh(rows, speeds, 0.27, color=colour, label=name)
            labels = [f"{time * 1e3:,.{(time < 0.01) + (time < 0.001)}f} ms" for time in seconds]
            axes.bar_label(drawn, labels, padding=3, fontsize=8)
        axes.set(title=precision, xlabel="speed, as a multiple of eager PyTorch's")
        axes.margins(x=0.14)
        axes.spines[["top", "right"]].set_visible(False)
    labels = [label.replace("`", "").replace(", ", "\n", 1) for label in HEADLINES]
    panels[0].set_yticks(range(len(labels)), labels)
    panels[0].invert_yaxis()
    figure.suptitle(f"Forward + backward on a CPU ({results['machines']['cpu']['name']})")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    results = json.loads(RESULTS.read_text())
    for page, texts in sections(results).items():
        page.write_text(filled(page, texts), encoding="utf-8")
    plot(results, ROOT / "docs/speedups.png")

"""The README's chart of the headline results."""

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.markdown import duration

LABELS = {
    "swish_groupnorm": "Linear, Swish, Bias, GroupNorm",
    "batchnorm_swish": "Linear, BatchNorm, Bias, Divide, Swish",
    "groupnorm_min": "Linear, GroupNorm, Min, Bias",
    "mish_groupnorm": "Linear, Bias, Hardtanh, Mish, GroupNorm",
    "airfoil_bulk": "Six small Linears, a million rows",
    "airfoil_few": "The same on 100 rows",
    "groupnorm_4d": "GroupNorm of 7.5 GB",
    "batchnorm_4d": "BatchNorm of 4.3 GB",
}


def draw_chart(results, path):
    cases = {case.name: case for test in ("test_float32", "test_network", "test_listed") for case in results[test]}
    shown = [cases[name] for name in LABELS]
    figure = Figure(figsize=(8.5, 3.2), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(LABELS.values()), [case.ratio for case in shown], color="#2b7bba", height=0.65)
    times = (
        f"{case.ratio:.1f}×   {duration(case.ours['seconds'])} / {duration(case.pytorch_seconds)}" for case in shown
    )
    axes.bar_label(bars, list(times), padding=5, fontsize=9)
    axes.axvline(1, color="#444444", linewidth=0.8, linestyle=":")
    axes.set_xlim(0, 1.45 * max(case.ratio for case in shown))
    axes.set_xlabel(f"Times as fast as the fastest PyTorch, float32, {results.setup['Card']}", fontsize=9)
    axes.invert_yaxis()
    axes.tick_params(left=False)
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "rawfuse"}):  # small, and the same for the same results
        figure.savefig(path, metadata={"Date": None, "Creator": None})

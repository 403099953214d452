"""The tables of docs/performance.md, each a function of the results."""

from statistics import geometric_mean

from benchmarks.markdown import duration, error, ratio, shape, table

_LEVEL = 1 / 1.05  # a lower ratio is more than 5% slower
_CLOSEST_SHOWN = 5
_PYTORCH_COLUMNS = ["Cases", "Mean ratio", "Worst", "Over 5% slower"]
_FLOOR_COLUMNS = ["Mean floor / time", "At 80% or more"]
_DRAWN = {
    "test_drawn_shape": "Shapes of Linear, against eager PyTorch",
    "test_drawn_network": "Networks, against PyTorch's graph",
    "test_drawn_float32": "Layers bound by memory, float32",
    "test_drawn_float16": "The same in float16",
}
_COMPARED = ["test_float32", "test_tf32", "test_float16", "test_chain", "test_network", "test_listed", "test_sweep"]


def setup(results):
    return table(["Setup", ""], results.setup.items(), text_columns=2)


def _workloads(cases):
    def row(case):
        times = case.ours["seconds"], case.pytorch_seconds
        errors = case.ours["error"], case.pytorch_error
        figures = ratio(case.ratio), *map(duration, times), f"{case.share_of_floor:.0%}", *map(error, errors)
        return f"`{case.name}`", shape(case.ours["shape"]), *figures

    columns = ["Workload", "Input", "Ratio", "rawfuse", "PyTorch", "Floor / time", "Error", "PyTorch's"]
    return table(columns, map(row, cases), text_columns=2)


def _with_mean(cases, of="the ratios", counted=None):
    mean = geometric_mean(case.ratio for case in counted or cases)
    return f"{_workloads(cases)}\n\nThe geometric mean of {of} is {ratio(mean)}."


def headline(results):
    cases = results["test_float32"]
    return _with_mean(cases, "the Linear pipelines' ratios", [case for case in cases if "rawfuse_cublas" in case.runs])


def peers(results):
    names = {"torch_graph": "PyTorch graph", "torch_compiled": "Compiled", "torch_eager": "Eager", "jax": "JAX"}
    names |= {"cupy": "Plain CuPy", "rawfuse_cublas": "On cuBLAS"}

    def row(case):
        sustained = (duration(case.runs[each]["sustained_seconds"]) for each in ("rawfuse", "torch_graph"))
        return f"`{case.name}`", *(duration(case.seconds(each)) for each in names), " / ".join(sustained)

    return table(["Workload", *names.values(), "Sustained"], map(row, results["test_float32"]))


def precisions(results):
    return _workloads(results["test_tf32"] + results["test_float16"])


def chains(results):
    return _with_mean(results["test_chain"])


def networks(results):
    return _workloads(results["test_network"])


def memory(results):
    return _workloads(results["test_listed"])


def _against_pytorch(cases):
    ratios = [case.ratio for case in cases if case.ratio]
    if not ratios:
        return len(cases), "", "", ""
    return len(cases), ratio(geometric_mean(ratios)), ratio(min(ratios)), sum(each < _LEVEL for each in ratios)


def _against_floor(cases):
    shares = [case.share_of_floor for case in cases]
    return f"{geometric_mean(shares):.0%}", sum(share >= 0.8 for share in shares)


def sweep(results):
    cases = results["test_sweep"]
    ways = {case.ours["way"]: [] for case in cases}
    for case in cases:
        ways[case.ours["way"]].append(case)
    rows = [(f"`{way}`", *_against_pytorch(each)) for way, each in ways.items()] + [("All", *_against_pytorch(cases))]
    closest = sorted(cases, key=lambda case: case.ratio)[:_CLOSEST_SHOWN]
    return f"{table(['Way in', *_PYTORCH_COLUMNS], rows)}\n\n{_seeds(cases)} The least ratios:\n\n{_compared(closest)}"


def drawn(results):
    rows = ((name, *_against_pytorch(results[test]), *_against_floor(results[test])) for test, name in _DRAWN.items())
    columns = ["Drawn", *_PYTORCH_COLUMNS, *_FLOOR_COLUMNS]
    return f"{table(columns, rows)}\n\n{_seeds(case for test in _DRAWN for case in results[test])}"


def _seeds(cases):
    seeds = sorted({case.ours["seed"] for case in cases})
    return f"Drawn with `--seed {', '.join(map(str, seeds))}`."


def _compared(cases):
    def row(case):
        way = f" (`{case.ours['way']}`)" if "way" in case.ours else ""
        return case.name + way, ratio(case.ratio), duration(case.ours["seconds"]), duration(case.pytorch_seconds)

    return table(["Case", "Ratio", "rawfuse", "PyTorch"], map(row, cases))


def losses(results):
    cases = [case for test in (*_COMPARED, *_DRAWN) for case in results[test] if case.ratio and case.ratio < 0.995]
    return _compared(sorted(cases, key=lambda case: case.ratio))


def host(results):
    rows = (
        (case.name, duration(case.seconds("rawfuse")), duration(case.seconds("torch"))) for case in results["test_host"]
    )
    return table(["Task", "rawfuse", "PyTorch"], rows)


def repairs(results):
    cases = results["test_repairs"] + results["test_awkward_weights"]
    rows = ((case.name, *(duration(case.seconds(each)) for each in ("rawfuse", "rawfuse_cublas"))) for case in cases)
    return table(["Linear on 4096 rows", "rawfuse", "On cuBLAS"], rows)

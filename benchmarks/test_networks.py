"""Small networks, as plain calls from Python. PyTorch's graph is replayed, and so pays for no call of its own."""

import pytest

from benchmarks.measuring import build, check_and_time
from benchmarks.networks import NETWORKS, draw_network
from rawfuse.demo.timing import RestingClock

pytestmark = pytest.mark.benchmark(timer=RestingClock().read)

DRAWS = 40


@pytest.mark.parametrize("contender", ["rawfuse", "torch_eager", "torch_graph"])
@pytest.mark.parametrize("workload", NETWORKS, ids=lambda workload: workload.name)
def test_network(benchmark, cp, workload, contender):
    check_and_time(benchmark, cp, workload.name, contender, *build(cp, workload))


@pytest.mark.parametrize("contender", ["rawfuse", "torch_graph"])
@pytest.mark.parametrize("draw", range(DRAWS))
def test_drawn_network(benchmark, cp, seed, draw, contender):
    workload = draw_network(seed, draw)
    check_and_time(benchmark, cp, workload.name, contender, *build(cp, workload))

"""Spreads a model over the worker processes of a real dask cluster."""

import operator

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import rawfuse as rf
from tests.models import randomised


def assert_maps_blocks(xp):
    layers = rf.Linear(6, 20), rf.BatchNorm(20), rf.Pointwise(lambda x: x * np.tanh(x)), rf.Linear(20, 3)
    model = randomised(rf.Sequential(*layers)).eval()
    x = xp.asarray(np.random.default_rng(0).standard_normal((1000, 6), np.float32))
    expected = model(x)  # so that it has its caches
    with LocalCluster(n_workers=2, threads_per_worker=2, dashboard_address=None) as cluster, Client(cluster):
        blocks = da.from_array(x, chunks=(125, -1), asarray=False)
        result = {"chunks": (blocks.chunks[0], 3), "meta": x[:0, :0]}
        sent_with_each = da.map_blocks(model, blocks, **result).compute()
        sent_once = da.map_blocks(operator.call, dask.delayed(model), blocks, **result).compute()
    for y in (sent_with_each, sent_once):
        assert type(y) is type(x)
        assert xp.allclose(y, expected, atol=1e-6)

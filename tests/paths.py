"""Makes the planner take a given path for products, so that small inputs reach every kernel."""

import dataclasses

from rawfuse.plan import typical_target
from rawfuse.plan.schedule import after_sums, product, shallow
from tests import networks, tilings

_SHORT_NAMES = {"whole": "widest", "sliced": "widest, last wave sliced", "raw": "widest, raw"}
MAIN = ["native", "cublas", *_SHORT_NAMES, "tall", "short"]
ALL = ["native", "cublas", *tilings.KINDS, *networks.KINDS]


def force(monkeypatch, path, target):
    """Returns the target to plan for. Only "native" and the kinds of network stream a product of few rows or columns.

    "cublas" is as for the oldest GPU, which also has little shared memory. A split product is "whole", "sliced" along
    K, of "raw" input where it can be, or any kind of tests/tilings.py. The kinds of tests/networks.py put all that they
    can on one network kernel, and "steps" nothing.
    """
    if path == "cublas":
        monkeypatch.setattr(product, "streaming", lambda *_: None)
        monkeypatch.setattr(shallow, "_LONGEST_ROW", 0)
        monkeypatch.setattr(after_sums, "_MANY_ROWS", 256)
        return dataclasses.replace(typical_target("sm_75"), sm_count=target.sm_count)
    if path in networks.KINDS:
        networks.force(monkeypatch, path)
    elif path != "native":
        tilings.force(monkeypatch, _SHORT_NAMES.get(path, path))
    return target

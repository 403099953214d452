"""Makes the planner choose a given kind of tiling for the Hopper product, whatever it would cost."""

import dataclasses

import rawfuse as rf
from rawfuse.plan.schedule import network, product, shallow, tiling

# Each ranks the tilings, and the highest is taken.
KINDS = {
    "widest": lambda each: (-each.slices, each.width, each.abreast),
    "narrowest": lambda each: (-each.slices, -each.width, -each.abreast),
    "middling": lambda each: (-each.slices, -abs(each.width - 64)),
    "widest, last wave sliced": lambda each: (each.width, each.abreast, each.slices),
    "narrowest, last wave sliced": lambda each: (-each.width, -each.abreast, each.slices),
    "widest, raw": lambda each: (each.width, each.abreast),
    "narrowest, raw": lambda each: (-each.width, -each.abreast),
}

# On 500 rows of 700 features.
TAILS = {
    "plain": lambda: [rf.Linear(700, 601), rf.Bias((500, 1)), rf.SiLU()],
    "groups, then row sums": lambda: [rf.Linear(700, 600), rf.GroupNorm(20, 600), rf.LogSumExp(1)],
    "pool, then moments": lambda: [rf.Linear(700, 600), rf.MaxPool1d(4), rf.BatchNorm(150)],
    "gated": lambda: [rf.Gated(rf.Linear(700, 330), rf.Sequential(rf.Linear(700, 330), rf.Sigmoid()))],
}
SHAPE = (500, 700)


def force(monkeypatch, kind):
    def choose(forms, extent, target):
        choices = tiling.tilings(forms, extent, dataclasses.replace(target, sm_count=7))
        return max(choices, key=lambda each: (each.form.raw_input == ("raw" in kind), KINDS[kind](each)))

    monkeypatch.setattr(network, "networks", lambda *_: [])
    monkeypatch.setattr(product, "streaming", lambda *_: None)
    monkeypatch.setattr(product, "_may_use_cublas", lambda *_: False)
    monkeypatch.setattr(shallow, "_LONGEST_ROW", 0)
    monkeypatch.setattr(product, "choose_tiling", choose)

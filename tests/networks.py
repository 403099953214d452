"""Small networks that each run as one kernel, and a way to make the planner choose a given kind of kernel."""

import dataclasses
import itertools

import rawfuse as rf
from rawfuse import Gated, GroupNorm, LayerNorm, Linear, Residual, Sequential, SiLU
from rawfuse.plan.schedule import network
from rawfuse.plan.schedule.short_network import ShortNetwork
from rawfuse.plan.schedule.tall_network import TallNetwork
from tests.models import randomised


def mlp(widths, *between):
    """`between` makes the layers after each Linear but the last, from its width."""
    layers = []
    for depth, width in itertools.pairwise(widths):
        layers += [Linear(depth, width), *(make(width) for make in between)]
    return layers[: len(layers) - len(between)]


def block(width, inner):
    return Residual(LayerNorm(width), Linear(width, inner), rf.GELU(), Linear(inner, width))


NETWORKS = {
    "airfoil": ((700, 25), lambda: mlp([25, 128, 128, 128, 198], lambda _: SiLU())),
    "small groups": ((1500, 64), lambda: mlp([64] * 4, lambda width: GroupNorm(8, width), lambda _: SiLU())),
    "widest": ((300, 256), lambda: mlp([256, 256, 255, 1], lambda _: rf.Tanh())),
    "one of each": ((1, 1), lambda: mlp([1, 1, 3, 1], lambda _: rf.Softplus())),
    "one vector": ((77,), lambda: [*mlp([77, 50, 9], lambda _: rf.ReLU()), rf.Softmax()]),
    "odd groups": ((333, 17), lambda: [Linear(17, 210), GroupNorm(7, 210), GroupNorm(30, 210), Linear(210, 65)]),
    "norm first": ((3, 50, 40), lambda: [rf.RMSNorm(40), Linear(40, 129), rf.Mish(), LayerNorm(129), rf.Bias((50, 1))]),
    "blocks": ((600, 30), lambda: [Linear(30, 48), block(48, 100), block(48, 100), Linear(48, 10), rf.LogSoftmax()]),
    "skip from the input": ((200, 72), lambda: [SiLU(), *[Residual(Linear(72, 72), rf.ELU()) for _ in range(3)]]),
    "nested skips": ((90, 33), lambda: [Linear(33, 33), Residual(Linear(33, 20), block(20, 7), Linear(20, 33))]),
    "gated pair": (
        (260, 60),
        lambda: [Linear(60, 60), Residual(Gated(Sequential(Linear(60, 90), SiLU()), Linear(60, 90)), Linear(90, 60))],
    ),
    "gated by one value": (
        (150, 40),
        lambda: [Linear(40, 96), Gated(Sequential(Linear(96, 1), rf.Sigmoid()), Linear(96, 31)), Linear(31, 4)],
    ),
    "centred by hand": ((150, 40), lambda: [Linear(40, 50), Residual(rf.Mean(1, True), rf.Multiply(-1)), rf.Max(1)]),
    "running statistics": ((130, 12), lambda: mlp([12, 80, 80, 3], lambda width: rf.BatchNorm(width).eval(), rf.PReLU)),
    "no biases": ((400, 100), lambda: [Linear(100, 128, False), rf.ReLU(), Linear(128, 16, False), rf.LogSumExp(1)]),
    "pooled": ((99, 20), lambda: [Linear(20, 203), rf.MaxPool1d(4), Linear(50, 64), rf.AvgPool1d(3), rf.Sum(1)]),
    "classifier": ((500, 64), lambda: [*mlp([64, 100, 10], lambda _: rf.ReLU()), rf.ArgMax(1)]),
    "flattened": ((70, 4, 6), lambda: [rf.Flatten(), Linear(24, 32), SiLU(), Linear(32, 1), rf.Flatten(0), rf.Tanh()]),
    "wide input": ((260, 433), lambda: mlp([433, 21, 21, 4], LayerNorm, lambda _: rf.GELU())),
    "wide gate": ((140, 770), lambda: [Gated(Linear(770, 40), Sequential(Linear(770, 40), rf.Tanh())), Linear(40, 9)]),
    "deep": ((100, 16), lambda: [Residual(Linear(16, 16), rf.Tanh()) for _ in range(40)]),
}


def build(name):
    shape, layers = NETWORKS[name]
    return randomised(Sequential(*layers())), shape


def _tall(rank):
    return TallNetwork, lambda each: (rank * each.strip.rows, rank * each.warpgroups)


def _short(few, abreast):
    return ShortNetwork, lambda each: (-abs(each.abreast - abreast), -abs(each.few - few))


# A class, and a ranking of which the highest is taken.
KINDS = {
    "steps": ((), None),
    "tall": _tall(1),
    "tall, fewest rows": _tall(-1),
    "short": _short(16, 4),
    "short, widest cluster": _short(8, 16),
    "short, in pairs": _short(16, 2),
    "short, no cluster": _short(16, 1),
}


def force(monkeypatch, kind):
    """Also for a single Linear, and as if there were few SMs, so that blocks take many rows."""
    wanted, rank = KINDS[kind]

    def fastest(steps, target):
        two_sms = dataclasses.replace(target, sm_count=2)
        found = [dataclasses.replace(each, target=two_sms) for each in network.networks(steps, target)]
        return network.Choice(
            steps, max((each for each in found if isinstance(each, wanted) and each.fits), key=rank, default=None)
        )

    monkeypatch.setattr(network, "_FEWEST_CORES", 1)
    monkeypatch.setattr(network, "_microseconds_alone", lambda step: 1e30)
    monkeypatch.setattr(network, "_fastest", fastest)

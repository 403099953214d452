"""Finds which of the product's clusters run close together on a chip.

SMs in one corner of the chip (a GPC) share their reads of L2, so they should take neighbouring tiles. Single blocks
are handed out corner by corner, which does that unasked, but clusters go to each corner in turn. Only speed depends on
this.
"""

from functools import cache

import cupy as cp
import numpy as np

from rawfuse.layers.arrays import DeviceArray
from rawfuse.plan.memory import Address, Port
from rawfuse.plan.program import Program
from rawfuse.plan.schedule.warpgroups import launched_like_product
from rawfuse.runtime.executable import Executable
from rawfuse.runtime.gpu import device_target


@cache
def pair_order(device: int) -> DeviceArray:
    """For each cluster of two blocks, its rank when they are sorted by corner. The device must be current."""
    target = device_target(device)

    def places(abreast: int) -> list[int]:
        found, arguments = cp.empty(target.sm_count, np.uint32), {"places": Address(Port.OUTPUT)}
        kernel = launched_like_product("locate", target.sm_count // abreast, abreast, target.shared_bytes_per_sm // 2)
        Executable(Program.of([kernel.extended({}, arguments)]), {}).queue(found, found)
        return list(found.get()[: kernel.blocks : abreast])

    position = {place: at for at, place in enumerate(places(1))}
    order = np.argsort([position.get(place, 0) for place in places(2)])
    return cp.asarray(np.argsort(order).astype(np.uint32), blocking=True)

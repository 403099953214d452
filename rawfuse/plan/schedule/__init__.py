"""Turns steps into launches, by arithmetic on their sizes. There is no autotuner."""

from rawfuse.plan.schedule.network import Choice, choose_networks

__all__ = ["Choice", "choose_networks"]

"""Turns a step into launches, by arithmetic on its sizes. There is no autotuner."""

from rawfuse.plan.schedule.step import schedule

__all__ = ["schedule"]

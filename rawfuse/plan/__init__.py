"""From layers to launches, with no CuPy: lower to stages, fuse them into steps, and schedule each step."""

from rawfuse.plan.planner import Plan, plan
from rawfuse.plan.target import Target, typical_target

__all__ = ["Plan", "Target", "plan", "typical_target"]

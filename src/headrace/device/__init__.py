"""Device memory: predict a step's peak, train through running out, set limits, and explain failures."""

from headrace.device.explanation import Explanation, OutOfMemory, explain
from headrace.device.limits import limit
from headrace.device.planning import Plan, plan
from headrace.device.report import Report
from headrace.device.step import Step

__all__ = ["Explanation", "OutOfMemory", "Plan", "Report", "Step", "explain", "limit", "plan"]

"""Device memory: predict a step's peak, train through running out, set limits, and explain failures."""

from headrace.device.explaining.explanation import Explanation, OutOfMemory, explain
from headrace.device.limits import limit
from headrace.device.predict.planning import Plan, plan
from headrace.device.predict.report import Report
from headrace.device.train.step import Step

__all__ = ["Explanation", "OutOfMemory", "Plan", "Report", "Step", "explain", "limit", "plan"]

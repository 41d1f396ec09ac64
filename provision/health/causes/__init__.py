"""The causes of failure that logs show, and the scan that finds them."""

from provision.health.causes.scan import Scan
from provision.health.causes.speakers import Roll
from provision.health.causes.table import CAUSES, repeating_causes

__all__ = ["CAUSES", "Roll", "Scan", "repeating_causes"]

"""An experiment's report, its verdict and its warnings."""

from selector.analysis.report.assessment import Assessment, assess
from selector.analysis.report.schema import ArmReport, Report, Warning

__all__ = ["ArmReport", "Assessment", "Report", "Warning", "assess"]

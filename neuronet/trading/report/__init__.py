"""A run's report: one self-contained page, with its figures and tables as files beside it."""

from neuronet.trading.report.blocks import Section, Table, figure
from neuronet.trading.report.writing import write_report

__all__ = ["Section", "Table", "figure", "write_report"]

"""HTML reports: each is one file that works offline and asks nothing of any server.

A report is a template in `templates/` that extends `shell.html`.
"""

from .shell import render, write_report

__all__ = ["render", "write_report"]

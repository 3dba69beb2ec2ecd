"""The one input layer: tables and turns from files as people save them. See docs/files.md."""

from .cells import json_safe, to_bool, to_list, to_number, to_text, to_time
from .tables import BadRow, Row, Table, read_table
from .text import json_values, read_text
from .turns import Loaded, read_turns, turns_from_rows

__all__ = [
    "BadRow",
    "Loaded",
    "Row",
    "Table",
    "json_safe",
    "json_values",
    "read_table",
    "read_text",
    "read_turns",
    "to_bool",
    "to_list",
    "to_number",
    "to_text",
    "to_time",
    "turns_from_rows",
]

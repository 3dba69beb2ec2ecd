"""The diagnosis of one trace: find it, judge it if need be, and give an account of it."""

from .account import Account, TurnAccount
from .inquiry import explain

__all__ = ["Account", "TurnAccount", "explain"]

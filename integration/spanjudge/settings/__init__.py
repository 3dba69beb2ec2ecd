"""Every setting, declared once. An option beats the environment, which beats `spanjudge.toml`."""

from .loading import SETTINGS_FILE, load_settings
from .model import (
    AlertSettings,
    BudgetSettings,
    DriftSettings,
    LangfuseSettings,
    PhoenixSettings,
    Sampling,
    Settings,
    WorkerSettings,
)
from .state import STATE, make_state_folder

__all__ = [
    "SETTINGS_FILE",
    "STATE",
    "AlertSettings",
    "BudgetSettings",
    "DriftSettings",
    "LangfuseSettings",
    "PhoenixSettings",
    "Sampling",
    "Settings",
    "WorkerSettings",
    "load_settings",
    "make_state_folder",
]

"""Workflows, which `stoker run` configures, seeds, snapshots, searches and makes ensembles of."""

from stoker.workflow._launcher import Launcher
from stoker.workflow._schema import Range
from stoker.workflow._workflow import Workflow

__all__ = ["Launcher", "Range", "Workflow"]

"""Transitional."""

from tensorwright._runtime.tolerance import Goal as Goal

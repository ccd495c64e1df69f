"""Simulated ad traffic for `adpick demo`."""

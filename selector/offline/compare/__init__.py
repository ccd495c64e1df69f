"""Comparing arms from their totals: `adpick report`."""

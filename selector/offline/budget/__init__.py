"""Splitting a budget over channels: `adpick allocate`."""

"""`adpick backup` and `adpick restore`."""

"""Off-policy evaluation: `adpick evaluate`."""

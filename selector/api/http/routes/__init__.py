"""Every route but the two selects. A handler's `json` argument is its validated body."""

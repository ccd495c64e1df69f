"""Commands that need no services."""

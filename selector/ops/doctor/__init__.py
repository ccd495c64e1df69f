"""Checks of an installation. They only read."""

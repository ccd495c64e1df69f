"""Simulated traffic whose best arm may depend on the request's context."""

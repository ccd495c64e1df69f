"""Simulated traffic, served by the service's own bandit code and by textbook policies."""

"""Impressions and clicks: their schema, and reading them from other formats."""

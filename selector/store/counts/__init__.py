"""How counts are stored as rows of integers, merged as they age, and read back as tallies."""

"""Stage 2: from blocks to counts in Redis, exactly once."""

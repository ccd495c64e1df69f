"""Stage 1: from the input topics to one block of rows for each shard."""

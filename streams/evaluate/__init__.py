"""Stage 3: from counts to beliefs, reports, verdicts and alerts."""

"""From a tally to posteriors, comparisons, the stop rule and tests for anomalies."""

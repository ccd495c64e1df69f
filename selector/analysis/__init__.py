"""From an experiment's counts to its belief, its report and its verdict."""

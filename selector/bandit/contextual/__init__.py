"""The contextual bandit: an ensemble of linear models, one for each bootstrap replicate."""

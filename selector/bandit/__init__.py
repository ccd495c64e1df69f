"""The statistics: arrays in, arrays out. Time and randomness are arguments."""

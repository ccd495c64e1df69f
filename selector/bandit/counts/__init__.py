"""What is counted: bootstrap replicates, periods of time, and the tally that holds both."""

"""Speed, measured beside peers. `python -m benchmarks --help` lists the benchmarks."""

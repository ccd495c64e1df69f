"""What the benchmarks share: services, load, cores and figures."""

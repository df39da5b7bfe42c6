"""Speed of formrisk and other libraries on the same workloads. Run `python -m benchmarks.speed --help`."""

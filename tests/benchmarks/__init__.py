"""Speed, as ratios against peers that are measured in the same run: ``python -m tests.benchmarks --help``."""

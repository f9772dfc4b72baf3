"""`python -m benchmarks` measures the speed and memory figures of docs/performance.md."""

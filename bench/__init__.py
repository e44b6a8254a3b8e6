"""Black-box benchmarks on a local cluster. docs/performance.md has the method."""

"""Each module is a command that times the product beside a peer, in one run. See docs/benchmarks.md."""

"""Side-by-side benchmarks; docs/figures.md has their method and results."""

"""Benchmarks Tensorkeep beside its peers. Start it with bench/compare.sh."""

"""The parts of benchmark.py. Only `twin` needs more than the standard library."""

"""The benchmarks' driver. ../README.md has the protocol and the method."""

"""Measures job queues side by side, as black boxes."""

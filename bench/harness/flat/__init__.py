"""Checks that winddown's cost stays flat as the work grows."""

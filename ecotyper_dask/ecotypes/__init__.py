"""Ecotypes: communities of states that occur in the same samples."""

"""Fractions, signatures and purification."""

"""Clusters of cells that have no labels."""

"""Stabilised ICA in each dataset, and the components that recur across datasets."""

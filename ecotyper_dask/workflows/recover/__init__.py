"""Recovery in bulk samples, single cells and slides."""

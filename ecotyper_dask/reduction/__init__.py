"""What the companion methods share: variable genes, principal components and 2-D maps."""

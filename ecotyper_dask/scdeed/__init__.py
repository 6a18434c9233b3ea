"""scDEED (Xia et al. 2024): which cells a 2-D embedding has misplaced."""

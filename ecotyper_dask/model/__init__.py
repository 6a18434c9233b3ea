"""The model: what a discovery learns, and a recovery applies."""

"""Tables and figures, made from result objects alone."""

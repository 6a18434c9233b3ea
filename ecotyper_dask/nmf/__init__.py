"""Non-negative matrix factorisation of posneg matrices, on NumPy and Numba alone."""

"""Linear algebra: diagonals, products, factorizations and solvers."""

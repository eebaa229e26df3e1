"""What every other layer uses: errors, limits, names, dtypes, specs, untyped values, memory and deadlines."""

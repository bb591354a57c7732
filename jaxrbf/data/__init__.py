"""Files, formulas, and the one way from a caller's table or arrays to checked rows."""

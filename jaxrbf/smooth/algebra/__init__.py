"""Penalised weighted least squares over blocks of tabulated functions. It knows no term and no family."""

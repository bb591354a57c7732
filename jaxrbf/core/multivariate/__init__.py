"""The array work of the linear and the dimension-reducing estimators.

Matrices are columns x rows, since products over contiguous rows are about twice as fast on a CPU.
Values are standardised, float64 and no larger than `WILD`; rows of padding have count 0.
"""

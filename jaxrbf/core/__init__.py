"""The array core: pure JAX that follows its inputs' dtype and trusts what it is given."""

"""All Numba code: vector lanes, packing, products, double-double and factorisation."""

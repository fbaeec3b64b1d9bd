"""Factorisations, linear maps and iterations."""

"""The grammar and algebra of formulas, and the kinds of term."""

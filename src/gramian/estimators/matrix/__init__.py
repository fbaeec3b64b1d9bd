"""The estimators on a bare matrix, through its Gram or, if it is wide, its rows."""

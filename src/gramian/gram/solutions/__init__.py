"""The factorisations of a Gram that estimators build on."""

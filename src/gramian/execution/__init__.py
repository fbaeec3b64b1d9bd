"""The loops over chunks, on threads or on Dask. Higher layers hand down picklable steps."""

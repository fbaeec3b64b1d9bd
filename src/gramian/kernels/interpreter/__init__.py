"""Runs a kernel's own source in Python, where a small job would take less time than compiling."""

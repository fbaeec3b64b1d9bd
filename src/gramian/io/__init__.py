"""Arrays, frames and files as chunks of columns that know their place; and output files."""

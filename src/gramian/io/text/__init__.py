"""Tables whose cells are text: delimited files, JSON and spreadsheets."""

"""What is derived from a search's trials: the report, the spreadsheet and importances."""

"""Data sets whose samples lie inside tables: as rows, as windows of a recording, or as embedded files."""

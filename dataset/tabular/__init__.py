"""Data sets whose samples lie inside tables: as rows, as windows of a recording, or as embedded files.

For a table of numbers, `finding` picks the tables, `survey` reads some of their rows, `roles` tells what each column is
for, and `shapes` tells whether a row is a sample or a step in time. `packing` then reads every row. Most of these steps
are guesses that an option overrules, so their thresholds trade a wrong guess against a question to the user.
"""

"""SQL tables, queries and every state transition.

Start with `tables`. A transition is one short transaction that first locks its search, through `locked.LockedSearch`.
Users make those in `searches`, supervisors those in `jobs`, and trainers those in `attempts` and `chores`.
"""

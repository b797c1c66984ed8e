"""SQL tables, queries and every state transition.

Start with `tables`. A transition is one short transaction that first locks its search, through `locked.lock_search`.
The statements that every poll, heartbeat or trial runs are built once, as constants: building one costs as much as
running it.
Users make those in `searches`, supervisors those in `jobs`, and trainers those in `attempts` and `chores`.
"""

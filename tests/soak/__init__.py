"""SIGKILL at random moments of everything that writes to a store: `make soak`.

Kills are spread over the statements that a process runs against its store, rather than over time, most of
which goes to starting and downloading. So they land inside and between the transactions of every stage.
"""

"""The capacity plan: how many cases will come, stay open and breach in the next weeks.

`staffing` learns a desk's people and queues from the `stages` of its recent cases, and `simulation`
plays its futures. Where the log shows no limit of capacity, `extrapolation` forecasts instead.
"""

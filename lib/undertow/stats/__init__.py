"""Statistics over verdicts. Most functions take rows and return a dict: one row of a result table.

An unscored reply is NaN and is excluded. A value that cannot be computed is NaN, with a `reason`.
"""

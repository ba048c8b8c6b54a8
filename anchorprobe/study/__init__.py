"""Arms joined to their data: evaluations, warnings and the plan.

Nothing here loads torch, fetches weights or stores work. The one thing kept is the memory of what files hash to.
"""

"""Arms joined to their data: runs, heads, warnings, and all that the report is made from.

Nothing here fetches weights or stores work, and only a factory or a trial loads torch. The one thing kept is the memory
of what files hash to.
"""

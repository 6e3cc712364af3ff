"""What can be proved of a table without running it.

A guard may say yes or no or raise, an activity may fail or return whatever its annotation allows, a hook may
fail, and any outside event may come at any time. `moves` turns the table into a graph that holds every run under
those assumptions, and some that cannot happen. So a check may warn wrongly, but what it passes is safe.
"""

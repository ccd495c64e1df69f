"""`adpick export`: the joined log of an experiment, as the worker counted it."""

"""A package for each operator, and what they share.

In a package, `op.py` has the checks, the registration and autograd. Each other file is a back end.
"""

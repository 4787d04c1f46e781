"""Seeded random programs, written as Python source so that a failure can be read and cut down.

`python -m tests.random_programs --help` searches many of them.
"""

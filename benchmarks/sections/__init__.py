"""The parts of the report. Each is a function that takes the options and prints its tables."""

"""What several file formats mean by an op, in terms of the dialect's."""

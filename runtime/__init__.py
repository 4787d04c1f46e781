"""Building, caching, loading and calling generated code. It imports no xDSL."""

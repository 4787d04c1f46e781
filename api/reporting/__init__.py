"""One HTML page on what the compiler did, and where the time goes."""

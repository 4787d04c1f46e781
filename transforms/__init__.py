"""The rule notation, one file per pass, and the pipeline."""

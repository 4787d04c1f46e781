"""The IR: what each op is and means. Importing this package does not import xDSL."""

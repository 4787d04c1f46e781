"""Lowered IR to source text. It decides nothing."""

"""Paddle models, in their three saved forms."""

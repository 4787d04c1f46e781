"""Standalone C for a model or a training step."""

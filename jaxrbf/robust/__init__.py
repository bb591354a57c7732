"""Losses and scales."""

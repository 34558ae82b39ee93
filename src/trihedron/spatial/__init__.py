"""Structures that several domains share."""

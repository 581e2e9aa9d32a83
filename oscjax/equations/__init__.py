"""Differential equations: how they are stated, differentiated and read from text."""

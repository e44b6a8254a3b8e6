"""Scaling adapters: makes those that roles ask for, binds all of them, and reports their counts."""

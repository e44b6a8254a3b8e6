"""Every metric, defined once, on a registry that is passed in."""

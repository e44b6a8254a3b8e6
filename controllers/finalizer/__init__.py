"""The finalizer controller: ordered teardown of groups, and undoing a deleted Surge."""

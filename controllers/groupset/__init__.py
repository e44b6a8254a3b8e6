"""RoleBasedGroupSet: keeps identical groups, and updates them a few at a time."""

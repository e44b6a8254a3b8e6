"""The RoleBasedGroup controller: a pure planner, and the I/O around it."""

"""RoleBasedGroupWarmup: runs one pod on each target node, with bounded retries."""

"""A guided run of Understudy on a local cluster. Every claim that it prints is checked."""

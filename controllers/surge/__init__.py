"""Starts a replacement before a drain takes a pod."""

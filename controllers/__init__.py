"""The controllers. They share `controllers.api`, and otherwise meet only in stored objects."""

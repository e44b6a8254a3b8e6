"""The command line: wires the controllers to the runtime and holds no logic."""

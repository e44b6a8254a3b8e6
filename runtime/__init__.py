"""The controller runtime. Start with `runtime.controller`, the contract, and `runtime.process.run`."""

"""One module per subcommand, each with `configure(parser)` and `run(args)`.

One that has subcommands of its own names them in `ACTIONS`.
"""

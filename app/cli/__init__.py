"""The `pgssd` command, with a file per subcommand."""

"""The `stoker` command: a file for each subcommand, with parsing and printing only."""

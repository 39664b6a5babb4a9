"""Every module here is a suite, found by its name. It defines `run(runner, report)`."""

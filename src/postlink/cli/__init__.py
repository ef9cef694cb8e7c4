"""The command line: parse arguments, call the library, render what comes back."""

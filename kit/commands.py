"""Lists the commands of postlink."""

import click

from postlink.cli.main import TASKS, main


def commands():
    """The context of each command, in the order of the help."""
    root = click.Context(main, info_name="postlink", terminal_width=100, **main.context_settings)
    for name in (name for names in TASKS.values() for name in names):
        command = main.get_command(root, name)
        context = click.Context(command, root, name)
        for sub_name, sub_command in getattr(command, "commands", {None: None}).items():
            yield click.Context(sub_command, context, sub_name) if sub_command else context

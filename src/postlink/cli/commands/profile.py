import click

from postlink.cli import options


@click.group("profile", cls=options.Group)
def command() -> None:
    """Merge profiles, and check that one fits a build.

    `inspect`, `dump`, `sql` and `diff` also read profiles.

    \b
    Example:
      postlink profile merge 3,server.prof batch.prof -o app.prof
    """

"""What the stand-ins for LLVM's tools share: LLVM's way of writing a command line."""

import shlex

import click

from postlink.core.errors import UsageError


class DropIn(click.Command):
    """Expands `@FILE`, and takes a long option with one dash as well as with two."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        known = {name for parameter in self.get_params(ctx) for name in parameter.opts}
        return super().parse_args(ctx, [_with_two_dashes(a, known) for a in self.expand(args)])

    def expand(self, args: list[str], open_files: tuple[str, ...] = ()) -> list[str]:
        """Replace each `@FILE` by the words in it. A line that names a file is one word."""
        expanded = []
        for argument in args:
            if not argument.startswith("@"):
                expanded.append(argument)
            elif argument in open_files:
                raise UsageError("the response file includes itself", argument[1:])
            else:
                expanded += self.expand(_read_words(argument[1:]), (*open_files, argument))
        return expanded


def _read_words(path: str) -> list[str]:
    import os.path

    from postlink.core.files import iter_typed_lines

    words = []
    for number, line in iter_typed_lines(path):
        try:
            words += [line] if os.path.exists(line) else shlex.split(line)  # noqa: PTH110
        except ValueError as error:
            raise UsageError(str(error).lower(), path, f"line {number}") from error
    return words


def _with_two_dashes(argument: str, known: set[str]) -> str:
    name = argument.partition("=")[0]
    return f"-{argument}" if len(name) > 2 and name[0] == "-" and f"-{name}" in known else argument

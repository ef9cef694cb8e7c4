"""What the stand-ins for LLVM's tools share: LLVM's way of writing a command line."""

import shlex

import click

from postlink.cli.options import Command
from postlink.core.errors import UsageError


class DropIn(Command):
    """Expands `@FILE`, and takes a long option with one dash as well as with two."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        known = {name for parameter in self.get_params(ctx) for name in parameter.opts}
        words = (word for argument in self._expand(args) for word in self.translate(argument))
        return super().parse_args(ctx, [_with_two_dashes(word, known) for word in words])

    def translate(self, argument: str) -> list[str]:
        """One of the tool's arguments, as click would have it written."""
        return [argument]

    def takes_list(self, flag: str) -> bool:
        """Whether an `@FILE` after this flag is its value: a list of inputs, not of arguments."""
        return False

    def _expand(self, args: list[str]) -> list[str]:
        """Replace each `@FILE` by the words in it. A line that names a file is one word."""
        from postlink.core import limits

        words: list[str] = []
        # Each word that is still to come, the last first, with the files that it came through.
        pending: list[tuple[str, tuple[str, ...]]] = [(word, ()) for word in reversed(args)]
        opened = 0
        while pending:
            word, through = pending.pop()
            if not word.startswith("@") or (words and self.takes_list(words[-1])):
                words.append(word)
                continue
            if word in through:
                raise UsageError("the response file includes itself", word[1:])
            opened, through = opened + 1, (*through, word)
            limits.RESPONSE_FILES.check(opened, "the number of response files", through[0][1:])
            pending += ((inner, through) for inner in reversed(_read_words(word[1:])))
        return words


def _read_words(path: str) -> list[str]:
    import os.path

    from postlink.core.user_input import iter_typed_lines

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

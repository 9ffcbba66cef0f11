"""A policy's text as numbers, names and single characters, read from left to right."""

import re

from tfpipe.errors import InputError

NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
NAME = re.compile(r"[^\W\d][\w.]*(?::[\w.]+)?")
END = ""
_TOKEN = re.compile(rf"{NUMBER.pattern}|{NAME.pattern}|\S")


class Tokens:
    def __init__(self, text: str) -> None:
        self._tokens = [(match[0], match.start()) for match in _TOKEN.finditer(text)]
        self._tokens += [(END, len(text))] * 2
        self._at = 0

    def peek(self, ahead: int = 0) -> str:
        return self._tokens[self._at + ahead][0]

    def accept(self, token: str) -> bool:
        found = self.peek() == token
        self._at += found
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self._unexpected("',' or '*'" if token == END else repr(token))

    def take(self, pattern: re.Pattern[str], wanted: str) -> str:
        if not pattern.fullmatch(token := self.peek()):
            raise self._unexpected(wanted)
        self._at += 1
        return token

    def number(self) -> float:
        return float(self.take(NUMBER, "a number"))

    def _unexpected(self, wanted: str) -> InputError:
        token, column = self._tokens[self._at]
        found = "its end" if token == END else repr(token[:40])
        return InputError(f"The policy needs {wanted} at character {column + 1}, but has {found}.")

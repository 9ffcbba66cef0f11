"""Which of a table's columns hold the labels, when no name and no flag says so."""

from collections.abc import Mapping

from tfpipe.data.source import Column


class Candidates(dict[str, Column]):
    """Columns that nobody named as labels. `refusal` is the message if they do not settle."""

    def __init__(self, columns: Mapping[str, Column], refusal: str) -> None:
        super().__init__(columns)
        self.refusal = refusal

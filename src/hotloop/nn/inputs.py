"""The declaration of a model's input."""

from dataclasses import dataclass

from hotloop.errors import InputError, require_choice, require_integer


@dataclass(frozen=True)
class Input:
    """What one of a model's named inputs holds, for `Trainer(inputs=...)`. What is left out is found from the first X.

    kind: "numbers", which are real, or "ids", which stay 32-bit integers.
    width: the columns of each row, or of each token.
    sequences: whether an example has a sequence of tokens, and not one row. The model then gets a `Sequences`.
    aligned_with: the name of another input whose sequences have the same lengths, so that their tensors line up.
    """

    kind: str | None = None
    width: int | None = None
    sequences: bool | None = None
    aligned_with: str | None = None

    def __post_init__(self) -> None:
        if self.kind is not None:
            require_choice("An input's kind", self.kind, ("numbers", "ids"))
        if self.width is not None:
            require_integer("An input's width", self.width)
            object.__setattr__(self, "width", int(self.width))
        if not isinstance(self.sequences, bool | None):
            raise InputError(f"An input's sequences must be True or False, got {self.sequences!r}.")
        if not isinstance(self.aligned_with, str | None):
            raise InputError(f"aligned_with must be the name of another input, got {self.aligned_with!r}.")
        if self.aligned_with is not None and self.sequences is False:
            raise InputError("Only sequences can be aligned with another input, so leave sequences=False out.")

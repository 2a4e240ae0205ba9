"""Generated tokens as text, piece by piece."""

from collections.abc import Iterable, Sequence

from hotloop.text.language.tokens import Tokens

_BROKEN = "\ufffd"  # what a tokenizer decodes a part of a character to


class Continuation:
    """It holds back what may yet change: a part of a character, and text that could become a stop string.

    stops: the text ends before the first of these.
    follows_text: it goes on from a prompt's last word, so a space before its first word is kept.
    """

    def __init__(self, tokens: Tokens, stops: Sequence[str], follows_text: bool) -> None:
        self._tokens, self._stops, self._follows_text = tokens, stops, follows_text
        self._held_ids: list[int] = []
        self._held_text = ""
        self.has_stopped = False

    def add(self, ids: Iterable[int]) -> str:
        """The text that these tokens settle. However they are grouped into calls, the whole is the same."""
        pieces = []
        for token in ids:
            if self.has_stopped or token in self._tokens.control_ids:
                continue
            self._held_ids.append(token)
            text = self._tokens.decode(self._held_ids, self._follows_text)
            if not text.endswith(_BROKEN):
                self._held_ids, self._follows_text = [], True
                pieces.append(self._settled(text))
        return "".join(pieces)

    def finish(self) -> str:
        """All that was held back, less a last character that the limit on the length has cut in two."""
        if self.has_stopped:
            return ""
        return self._settled(self._tokens.decode(self._held_ids, self._follows_text).rstrip(_BROKEN)) + self._held_text

    def _settled(self, more: str) -> str:
        text = self._held_text + more
        if found := [text.index(stop) for stop in self._stops if stop in text]:
            self._held_text, self.has_stopped = "", True
            return text[: min(found)]
        begun = (place for place in range(len(text)) if any(stop.startswith(text[place:]) for stop in self._stops))
        settled = next(begun, len(text))
        self._held_text = text[settled:]
        return text[:settled]

"""How a stage tells of its progress."""

import logging
from pathlib import Path

from neuronet.arguments import require_type


class Watcher:
    """This one writes to the `neuronet` logger. Subclass it to show more."""

    folder: Path | None = None

    @staticmethod
    def of(watcher: "Watcher | None") -> "Watcher":
        require_type("The watcher", watcher, (Watcher, type(None)), "a Watcher")
        return watcher or Watcher()

    def working_in(self, folder: Path) -> None:
        if folder != self.folder:
            self.folder = folder
            self.say(f"Folder  {folder}")

    def say(self, text: str) -> None:
        logging.getLogger("neuronet").info("%s", text)

    def begin(self, total: int, done: int = 0, unit: str = "bars") -> None:
        """A stretch of work on `total` bars or segments starts, or goes on after `done` of them."""

    def advance(self, count: int, text: str) -> None:
        """Called often, with the number done since the call before."""

    def milestone(self, text: str) -> None:
        """A part of the stretch, such as an epoch, is done."""
        self.say(text)

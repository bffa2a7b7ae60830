"""Grade any activation kernel against exact mathematics. Needs the extra `testing`."""

from ._grade import grade

__all__ = ["grade"]

"""The only loops over chunks. Higher layers hand down picklable steps."""

from gramian.passes.rows import Rows
from gramian.passes.threads import Threads

__all__ = ["Rows", "Threads"]

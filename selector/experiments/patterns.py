"""Patterns of experiment names, for templates and tokens."""

import fnmatch
import functools
import re
from collections.abc import Callable

from selector.limits import MAX_TEMPLATES


@functools.lru_cache(2 * MAX_TEMPLATES)
def matcher(pattern: str) -> Callable[[str], object]:
    """`*` stands for any text, and every other character for itself."""
    # fnmatch's expressions do not backtrack, however many stars there are.
    return re.compile(fnmatch.translate(re.sub(r"[?[]", r"[\g<0>]", pattern))).match

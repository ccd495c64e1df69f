"""Makes `import selector` load the SDK in adpick_client/, unless the whole of adpick is installed.

The two distributions share no file, so either can be upgraded or removed without harming the other.
A package in this folder hides this module. One that is elsewhere, or editable, is looked for here.
"""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

_here = Path(__file__).resolve().parent
_path = [entry for entry in sys.path if Path(entry).resolve() != _here]
_specs = [finder.find_spec(__name__, None) for finder in sys.meta_path if finder is not PathFinder]
_specs.append(PathFinder.find_spec(__name__, [*_path, str(_here / "adpick_client")]))
_spec = next(filter(None, _specs))
sys.modules[__name__] = module_from_spec(_spec)
_spec.loader.exec_module(sys.modules[__name__])

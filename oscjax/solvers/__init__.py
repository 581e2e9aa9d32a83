"""The collocation solvers, and the classical methods to compare with.

Other packages use only the names in `__init__.pyi`, which are imported on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

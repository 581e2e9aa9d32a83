"""Learn oscillators and differential equations from equations, samples or measurements.

The public names are listed in `__init__.pyi` and imported on first use, so that a command pays only for what it needs.
"""

import lazy_loader

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""Names for the reader's arrays, which all have one axis. They spare every command's help the import of jaxtyping."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Values: TypeAlias = NDArray[np.floating]
Indices: TypeAlias = NDArray[np.integer]
Mask: TypeAlias = NDArray[np.bool_]
Cells: TypeAlias = np.ndarray  # A column as the file has it: strings, or floats where NumPy has already parsed it.

"""Which format a file has, by the bytes with which it begins."""

import re
from typing import Literal, TypeAlias

Format: TypeAlias = Literal["text", "xlsx", "xls", "npy", "wav", "mat"]

SIGNATURE_BYTES = 128
WHAT_IS_READ = "Save it as CSV or other text, .xlsx, .xls, .npy, .wav or .mat."

_SIGNATURES: dict[Format, bytes] = {
    "xlsx": rb"PK\x03\x04",
    "xls": rb"\xd0\xcf\x11\xe0",
    "npy": rb"\x93NUMPY",
    "wav": rb"(RIFF|RIFX|RF64)....WAVE",
    "mat": rb"MATLAB 5\.0 MAT-file",
}
_TEXT_OPENING = rb"(\xef\xbb\xbf)?\s*"
# Other binary formats are refused without a name, once they have failed to be text.
_REFUSED = {
    "compressed with gzip": rb"\x1f\x8b",
    "an HDF5 file": rb"\x89HDF",
    "a MATLAB file of version 7.3, which MATLAB's save -v7 avoids": rb"MATLAB 7\.3 MAT-file",
    "a Parquet file": rb"PAR1",
    "a PDF file": rb"%PDF",
    "an RTF document": rb"\{\\rtf",
    "XML or HTML": _TEXT_OPENING + rb"<(?i:\?xml|!doctype|html|table)",
    "JSON": _TEXT_OPENING + rb'(\{\s*"|\[\s*[\[{]|\[\s*[-\d.eE+]+\s*,)',
}


def file_format(first_bytes: bytes) -> Format:
    """Raises `ValueError` for a format that is known but not read."""
    for description, signature in _REFUSED.items():
        if re.match(signature, first_bytes):
            raise ValueError(f"It is {description}. {WHAT_IS_READ}")
    for name, signature in _SIGNATURES.items():
        if re.match(signature, first_bytes, re.DOTALL):
            return name
    return "text"

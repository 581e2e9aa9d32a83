"""`fit`: frequencies, decay rates and amplitudes from measurements."""

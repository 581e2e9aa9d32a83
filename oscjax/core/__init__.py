"""What every other part stands on: records, results, precision, errors, option checks, keys and progress."""

"""Tables in, results saved and loaded, figures out."""

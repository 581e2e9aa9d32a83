"""The commands of the launcher, one in each file."""

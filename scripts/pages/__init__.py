"""The parts of the scripts that generate the pages in docs/."""

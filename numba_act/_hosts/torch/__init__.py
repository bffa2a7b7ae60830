"""The parts of the PyTorch front end."""

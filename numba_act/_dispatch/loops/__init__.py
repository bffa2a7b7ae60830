"""The kinds of loop that a formula can run in, one to a file. `loop.py` lists what each one decides."""

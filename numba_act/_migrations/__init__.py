"""All that exists only so that the files of earlier releases open.

Format 1 is that of the release 0.1.0, and format 2 that of 0.2.0.
"""

"""Code that runs inside a guest, as root, for the length of one SSH session.

It is sent over that session and never installed, so it may use only the standard library and
its own siblings. One process serves every request: starting a program is slow in a small VM.
"""

"""Choosing an arm: the code that the server and the SDK share."""

"""The text in a file that a user has saved."""

from ftfy import guess_bytes


def decoded(content: bytes) -> str:
    """From UTF-8, UTF-16 or Windows' and Excel's usual code page, with lines that end in LF."""
    return guess_bytes(content)[0].removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")

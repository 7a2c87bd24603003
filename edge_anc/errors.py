"""The exception for invalid user input."""


class InputError(ValueError):
    """A file or setting cannot be used. The message names the input, the cause and the remedy."""


def check_range(option: str, value: float, minimum: float, maximum: float) -> None:
    """Raise InputError, naming `option`, unless `value` is from `minimum` to `maximum` inclusive."""
    if not minimum <= value <= maximum:
        raise InputError(f"{option} is {value:,g}. It must be from {minimum:,g} to {maximum:,g}.")

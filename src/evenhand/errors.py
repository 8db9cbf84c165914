"""The one error that means "the input is wrong", as opposed to a fault of ours."""


class InputError(ValueError):
    """Bad input. The message names the cause and, where there is one, the option that settles it."""

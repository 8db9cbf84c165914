"""The one error that means "the input is wrong", as opposed to a fault of ours."""


class InputError(ValueError):
    """Bad input. The message names the cause and, where there is one, the argument that settles it.

    Write an argument as `name` or `name=value`, in backticks: the command line then shows its option instead.

    Example:
        >>> issubclass(eh.InputError, ValueError)
        True
    """

"""What tests may use of the package besides its public names. When code moves, only `support` has to follow."""

from inspect import ismodule


def imports(*things):
    """One line that imports these modules, classes or functions, for a program that must run in a fresh process."""
    places = (one.__name__.rsplit(".", 1) if ismodule(one) else (one.__module__, one.__name__) for one in things)
    return "; ".join(f"from {module} import {name}" for module, name in places)

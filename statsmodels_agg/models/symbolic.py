"""Placeholder."""


class SymbolicOvR:
    pass


class MixedSymbolicLogit:
    pass

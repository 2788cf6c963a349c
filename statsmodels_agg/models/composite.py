"""Placeholder."""


class CompositeOvR:
    pass

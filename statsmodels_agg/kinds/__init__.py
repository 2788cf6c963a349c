"""From what users pass as data to a `Dataset`, one kind of data per module or package."""

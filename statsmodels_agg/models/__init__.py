"""The estimators that users construct: thin classes that wire a family to a dataset."""

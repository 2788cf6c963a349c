"""What a fit offers: inference, prediction, tests, tables and plots."""

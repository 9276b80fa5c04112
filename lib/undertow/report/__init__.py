"""The report: its pages and exports."""

"""The findings as tables, figures and a page."""

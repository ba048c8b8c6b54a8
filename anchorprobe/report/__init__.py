"""The results document as tables, figures and a page. Private."""

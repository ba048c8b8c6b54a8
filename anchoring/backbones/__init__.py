"""Building, importing and saving models. Private."""

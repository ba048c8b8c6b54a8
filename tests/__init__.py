import gc

gc.set_threshold(50_000)  # At the default, collecting takes a fifth of the time that torch takes to import.

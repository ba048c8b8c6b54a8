"""Every data source as one kind of manifest. Private."""

"""From text to checked arms. No data is opened here."""

"""What is predicted of an image, and how that is fitted and scored. Each evaluation has a `Task`."""

"""Finding the modes of a posterior, and charting them."""

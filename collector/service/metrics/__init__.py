"""The collector's Prometheus metrics, and the port that serves them."""

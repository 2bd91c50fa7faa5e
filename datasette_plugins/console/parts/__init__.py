"""What the pages are built from: URLs, rendering, charts and ways to show a job."""

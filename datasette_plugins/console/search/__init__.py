"""/console, the search page, and its lists of jobs, which other pages show too."""

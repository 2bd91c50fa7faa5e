"""What stands out: the statistics that compare selected jobs with the others."""

"""What is believed of the machine. Models predict, and choose nothing."""

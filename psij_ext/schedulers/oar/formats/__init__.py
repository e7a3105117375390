"""What OAR's records and replies mean. Nothing here runs a command."""

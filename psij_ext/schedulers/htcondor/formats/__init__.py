"""What HTCondor's ids, ClassAds and replies mean. Nothing here runs a command."""

"""OAR 2.5, 2.6 and 3, through the command-line tools of the site."""

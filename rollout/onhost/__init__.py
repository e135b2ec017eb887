"""Programs that our roles run on the hosts, with Python 3.9 or later. Each has a function `work`."""

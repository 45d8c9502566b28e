"""One function for each command. The command line only parses arguments and prints results."""

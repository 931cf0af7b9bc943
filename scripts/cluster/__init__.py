"""A cluster of hosts on one machine, and the launchers that start jobs on it."""

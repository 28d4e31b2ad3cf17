"""What algorithms share: environments, replay, schedules, networks, the loop, run folders."""

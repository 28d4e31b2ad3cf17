#!/bin/sh
# Find the key, open the door and reach the goal in MiniGrid. It needs `pip install minigrid`.
# The wrapper keeps the picture and drops the mission, which is text. Further flags are passed on.
exec twinrl ppo --env minigrid:MiniGrid-DoorKey-5x5-v0 --wrapper minigrid.wrappers:ImgObsWrapper \
    --final-step 100000 "$@"

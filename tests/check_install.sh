#!/usr/bin/env bash
# Installs twinrl as users do, outside the checkout, and trains: first with the newest versions on
# the newest Python, which has no nnabla, and then with the oldest that setup.cfg allows.
set -euo pipefail
python=$1
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# A repository of the working tree, so that uncommitted changes are checked too.
mkdir source
(cd "$root" && git ls-files -z --cached --others --exclude-standard |
    tar --null --ignore-failed-read -T - -cf -) | tar -xf - -C source
git -C source init --quiet
git -C source add --all
git -C source -c user.name=check -c user.email=check@localhost commit --quiet -m check

PYENV_VERSION=$python "$UV" venv --quiet --python "$python" env
"$UV" build --quiet --python env --wheel --out-dir dist source
"$UV" pip install --quiet --python env --upgrade dist/*.whl

env/bin/python -c 'import numpy; assert numpy.__version__ >= "2"'
env/bin/twinrl dqn --env CartPole-v1 --final-step 2000 --logdir cartpole
env/bin/twinrl dqn --env ALE/Pong-v5 --final-step 200 --update-start 100 --evaluate-max-steps 20 \
    --logdir pong
grep --quiet '"loss"' cartpole/metrics.jsonl
grep --quiet '"loss"' pong/metrics.jsonl

status=0
env/bin/twinrl dqn --backend nnabla 2>message || status=$?
test "$status" = 2
grep --quiet 'needs the nnabla package, which does not exist for' message

# A run that nnabla trained opens here too.
cp -r "$root/tests/cli/format_1/rainbow-cartpole" from-nnabla
env/bin/twinrl eval from-nnabla
env/bin/twinrl resume from-nnabla --final-step 400
env/bin/twinrl export from-nnabla --actions --output policy.onnx
env/bin/twinrl export from-nnabla --output policy.pt2

# What needs an extra names it, and works once that is installed.
status=0
env/bin/twinrl export from-nnabla --output policy.h5 2>message || status=$?
test "$status" = 2
grep --quiet --fixed-strings 'pip install "twinrl[hdf5]"' message
env/bin/twinrl plot cartpole from-nnabla --output curves.png

"$UV" pip install --quiet --python env --reinstall-package twinrl \
    "twinrl[hdf5] @ git+file://$work/source"
env/bin/twinrl export cartpole --output policy.h5
env/bin/twinrl dqn --env CartPole-v1 --load policy.h5 --final-step 100 --logdir from-git
echo "install check passed on Python $python"

# A floor shows only where it is a direct requirement, so they are read from setup.cfg.
PYENV_VERSION=3.10 "$UV" venv --quiet --python 3.10 oldest
"$UV" pip install --quiet --python oldest --resolution lowest-direct \
    --requirements source/setup.cfg --extra graph --extra hdf5 --extra tables --extra video
"$UV" pip install --quiet --python oldest --no-deps dist/*.whl
oldest/bin/python "$root/tests/use_each_dependency.py"
echo "install check passed at the oldest versions"
